"""Hugging Face `datasets`: a saved DatasetDict, a saved Dataset, and Parquet as on the hub."""

import os

from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, Value, load_from_disk
from draw import CLASSES, MEMES, emptied


def table(memes, classes=CLASSES):
    label = ClassLabel(names=classes)
    rows = [
        {
            "id": meme.id,
            "image": {"bytes": meme.picture.read_bytes(), "path": meme.picture.name},
            "text": meme.text,
            "label": label.str2int(CLASSES[meme.label]),
        }
        for meme in memes
    ]
    features = Features(id=Value("string"), image=Image(), text=Value("string"), label=label)
    return Dataset.from_list(rows, features=features)


def by_split(classes):
    splits = "train", "test"
    return DatasetDict({s: table([m for m in MEMES if m.split == s], classes) for s in splits})


os.chdir(emptied("datasets"))
by_split(CLASSES).save_to_disk("dict", num_shards={"train": 2, "test": 1})
# This leaves its cache beside the shards.
load_from_disk("dict")["train"].map(lambda text: {"text": text.upper()}, input_columns="text")

# From here on hateful is class 0, so that only the names tell the classes apart.
table(MEMES, CLASSES[::-1]).save_to_disk("single")
for split, rows in by_split(CLASSES[::-1]).items():
    count = len(rows) // 2
    for n in range(count):
        rows.shard(count, n).to_parquet(f"hub/data/{split}-{n:05}-of-{count:05}.parquet")
    rows.to_parquet(f"converted/default/{split}/0000.parquet")
