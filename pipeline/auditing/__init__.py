"""How a run treats groups of people: on harmless templates, and in its errors on a dataset."""

from memefuse.pipeline.auditing.audit import audit

__all__ = ["audit"]
