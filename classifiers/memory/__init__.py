"""k-NN and the kernel heads, which judge a meme by the training memes that are like it."""
