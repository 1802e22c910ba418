"""Importing precomputed region features and vectors into the cache."""
