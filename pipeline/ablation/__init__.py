"""`ablate`: training many variants on the same memes, and testing which differences are real."""
