"""Datasets: manifests, labels, text and images, as people really have them."""

from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.demo import demo_dataset
from memefuse.pipeline.data.reader import read_dataset

__all__ = ["Dataset", "Meme", "demo_dataset", "read_dataset"]
