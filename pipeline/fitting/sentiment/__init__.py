"""Training the sentiment models."""
