"""The head that chooses and blends other heads by cross-validation."""
