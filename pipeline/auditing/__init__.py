"""Bias audits of a run: identity-term templates, and error rates by group on a dataset."""

from memefuse.pipeline.auditing.audit import audit

__all__ = ["audit"]
