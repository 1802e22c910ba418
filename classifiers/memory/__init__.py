"""Memory-based heads (k-NN and kernel methods), which compare a meme with the training memes."""
