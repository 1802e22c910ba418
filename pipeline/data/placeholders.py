"""Detecting placeholder pictures, as when dead links all download as "image removed"."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median_low

from memefuse.pipeline.data.dataset import Meme

log = logging.getLogger(__name__)

FEWEST_USES = 10
TIMES_USUAL = 5  # A dataset may well pair every picture with several texts.


def find_placeholders(memes: Sequence[Meme], digests: Sequence[object]) -> list[list[Meme]]:
    """The memes of each picture used far more than the rest. Non-`str` digests are skipped."""
    if max(Counter(digests).values(), default=0) < FEWEST_USES:
        return []
    pictures: dict[str, list[Meme]] = defaultdict(list)
    for meme, digest in zip(memes, digests, strict=True):
        if isinstance(digest, str):
            pictures[digest].append(meme)
    # Count distinct texts, since true copies of a popular meme repeat its text too.
    uses = {key: len({meme.text or meme.id for meme in own}) for key, own in pictures.items()}
    usual = median_low(uses.values()) if len(uses) > 1 else 1
    return [pictures[key] for key in uses if uses[key] >= max(FEWEST_USES, TIMES_USUAL * usual)]


def warn_of_placeholders(memes: Sequence[Meme], digests: Sequence[object]) -> None:
    if found := find_placeholders(memes, digests):
        more = f" `memefuse inspect` lists {len(found) - 1} more such pictures." * (len(found) > 1)
        log.warning("%s.%s", describe_placeholder(max(found, key=len)), more)


def describe_placeholder(memes: Sequence[Meme]) -> str:
    labels = len({meme.label for meme in memes} - {None})
    return (
        f"{len(memes)} memes{f' with {labels} labels' if labels > 1 else ''} have the same picture "
        f'as {memes[0].image}. It may be a placeholder, such as "image removed", that was '
        "downloaded for dead links. If so, fetch their pictures again, or remove their rows"
    )
