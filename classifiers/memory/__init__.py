"""Heads that keep training memes, and compare a new one with them."""
