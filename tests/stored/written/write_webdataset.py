"""`webdataset`'s ShardWriter: two shards of train and one of test."""

from draw import MEMES, emptied
from webdataset import ShardWriter

folder = emptied("webdataset")
for split in ("train", "test"):
    with ShardWriter(str(folder / f"{split}-%06d.tar"), maxcount=2, mtime=0) as shards:
        for meme in (meme for meme in MEMES if meme.split == split):
            sample = {"jpg": meme.picture.read_bytes(), "txt": meme.text, "cls": meme.label}
            shards.write({"__key__": meme.id, **sample, "json": {"colour": meme.colour}})
