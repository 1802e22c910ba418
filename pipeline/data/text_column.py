"""`TextColumn`: texts that are all of one kind, either transcripts or posts."""

import zlib
from dataclasses import dataclass, field

from memefuse.pipeline.data.media.source import Source
from memefuse.pipeline.errors import InputError

TRANSCRIPT, POST = "transcript", "post"
SIDECARS = "the text beside each picture"
SAMPLE = 96  # Most columns are clear after a few. In a feed, few photos may have any words.


@dataclass(eq=False)
class TextColumn:
    """A column, or a folder's sidecars, with a sample of its memes by which to tell its kind.

    Each of its memes refers to it. So a split, a shard or one meme is judged by the same sample.
    """

    name: str  # For messages.
    kind: str | None = None  # If the user or the file says so.
    # By checksum, in the dataset's order, which is the cheap one to read a container in.
    _sample: dict[int, tuple[Source, str]] = field(default_factory=dict, repr=False)
    _highest: int = field(default=2**32, repr=False)

    def add(self, picture: Source, text: str) -> None:
        """Offer a meme. Those with the lowest checksums are kept, in whatever order they come."""
        rank = zlib.crc32(f"{picture.name}\n{text}".encode(errors="replace"))
        if rank < self._highest:
            self._sample[rank] = picture, text
            if len(self._sample) > SAMPLE:
                self._highest = max(self._sample)
                del self._sample[self._highest]

    @property
    def sample(self) -> list[tuple[Source, str]]:
        return [*self._sample.values()]


def check_kind(kind: str | None) -> None:
    if kind not in (None, TRANSCRIPT, POST):
        raise InputError(f"--text-is must be {TRANSCRIPT} or {POST}, and not {kind!r}.")
