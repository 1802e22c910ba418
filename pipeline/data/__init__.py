"""Reading datasets: tables, folders and archives become a `Dataset` of `Meme`s."""

from memefuse.pipeline.data.dataset import Dataset, Meme
from memefuse.pipeline.data.demo import demo_dataset
from memefuse.pipeline.data.reader import read_dataset

__all__ = ["Dataset", "Meme", "demo_dataset", "read_dataset"]
