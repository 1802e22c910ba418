"""Spreading jobs over Ray's workers. Ray is imported only once there is work for it."""

from memefuse.pipeline.cluster.pool import Cluster

__all__ = ["Cluster"]
