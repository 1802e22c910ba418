"""One picture under many rows, as when dead links all download as "image removed"."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low

from memefuse.pipeline.data.dataset import Meme

FEWEST_USES = 10
TIMES_USUAL = 5  # A dataset may well pair every picture with several texts.


def find_placeholders(memes: Sequence[Meme], digests: Sequence[object]) -> list[list[Meme]]:
    """The memes of each picture that is far more used than the others. A digest is a `str`."""
    pictures: dict[str, list[Meme]] = defaultdict(list)
    for meme, digest in zip(memes, digests, strict=True):
        if isinstance(digest, str):
            pictures[digest].append(meme)
    # A popular meme's copies repeat its text too.
    uses = {key: len({meme.text or meme.id for meme in own}) for key, own in pictures.items()}
    usual = median_low(uses.values()) if len(uses) > 1 else 1
    return [pictures[key] for key in uses if uses[key] >= max(FEWEST_USES, TIMES_USUAL * usual)]


def describe_placeholder(memes: Sequence[Meme]) -> str:
    labels = len({meme.label for meme in memes} - {None})
    return (
        f"{len(memes)} memes{f' with {labels} labels' if labels > 1 else ''} have the same picture "
        f'as {memes[0].image}. It may be a placeholder, such as "image removed", that was '
        "downloaded for dead links. If so, fetch their pictures again, or remove their rows"
    )
