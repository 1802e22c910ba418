"""The least container of pictures: their bytes, one after another in one file."""

import os
import threading
from dataclasses import replace

from memefuse.pipeline.data.media.source import InMemory, Packed


class Piece(Packed):
    def __init__(self, container, offset, size, name):
        super().__init__(container, f"{container}:{name}", name, size)
        self.offset = offset

    def read_bytes(self):
        with self.container.with_suffix(".reads").open("a") as reads:
            print(self.offset, os.getpid(), threading.get_ident(), file=reads)
        with self.container.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


class Cell(Piece):
    is_streamed = True

    def __reduce__(self):
        raise TypeError("a streamed picture must be fetched before it is sent")


def pack(dataset, container, kind):
    """The dataset with its pictures in `container`."""
    memes = []
    with container.open("wb") as file:
        for meme in dataset.memes:
            data, name = meme.image.read_bytes(), meme.image.name
            place = container, file.tell(), file.write(data), name
            image = InMemory(data, name, name) if kind is InMemory else kind(*place)
            memes.append(replace(meme, image=image))
    return dataset.with_memes(memes)


def take_reads(container):
    """The offset, process and thread of each read since the last call."""
    path = container.with_suffix(".reads")
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return [tuple(map(int, line.split())) for line in lines]
