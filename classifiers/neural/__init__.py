"""Heads that are torch networks, and the one loop that trains them."""
