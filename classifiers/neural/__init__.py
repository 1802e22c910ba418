"""Heads that are torch networks, and their shared training loop."""
