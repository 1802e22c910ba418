"""Comparing saved runs on the memes that none of them learned from."""
