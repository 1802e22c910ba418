"""Distributing jobs over Ray workers. Ray is imported only when there is work for it."""

from memefuse.pipeline.cluster.pool import Cluster

__all__ = ["Cluster"]
