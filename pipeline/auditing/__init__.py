"""Bias audits of a run: identity-term templates, and error rates by group on a dataset."""
