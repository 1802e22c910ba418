"""Training the caption decoders."""
