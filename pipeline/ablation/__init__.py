"""`ablate`: training many variants on the same memes, and saying which differences are real."""
