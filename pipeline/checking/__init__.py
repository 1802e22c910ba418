"""`check`: whether this machine runs the extractors correctly, and how fast."""
