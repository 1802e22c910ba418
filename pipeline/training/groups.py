"""Groups of memes that would give each other's label away, and so must share a fold."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.memory.neighbours import pieces, unit
from memefuse.pipeline.data import Meme
from memefuse.pipeline.recipes import Feature
from memefuse.pipeline.stages.inputs import Unreadable
from memefuse.pipeline.training import nearby

log = logging.getLogger(__name__)

LIKENESS = Feature("image", "embedding")  # Its cosine finds pictures that are alike.
NEAR_COSINE = 0.95
# No balanced folds can be made around a group larger than this share of the memes.
LARGEST_SHARE = 0.2

# Pairs of rows, of shape (2, pairs), in pieces.
Links = Iterator[Integers]


@dataclass(frozen=True)
class Groups:
    ids: Integers  # Each meme's group.
    kinds: list[str]  # The kinds of likeness that they keep together.
    dropped: dict[str, int]  # Those that they do not, each with its largest group.

    def warn(self) -> None:
        for kind, size in self.dropped.items():
            log.warning(
                "memes are not grouped by %s, since that would put %d of %d in one group",
                *(kind, size, len(self.ids)),
            )


def find_groups(
    memes: Sequence[Meme], images: Sequence[str | Unreadable], embeddings: Floats | None = None
) -> Groups:
    """`images` are digests. With `embeddings` of the pictures, near-duplicates count too."""
    pictures = [digest if isinstance(digest, str) else None for digest in images]
    texts = [meme.text or None for meme in memes]
    kinds: dict[str, Links] = {}
    if any(pictures) and any(texts):
        kinds["same meme"] = _equal([all(p) and p for p in zip(pictures, texts, strict=True)])
    if any(pictures):
        kinds["same image"] = _equal(pictures)
    if any(texts):
        kinds["same text"] = _equal(texts)
    if embeddings is not None:
        kinds["similar image"] = _near(embeddings)
    return _merge(kinds, len(memes))


def _merge(kinds: Mapping[str, Links], count: int) -> Groups:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups: Integers = np.arange(count)
    used, dropped = [], {}
    for kind, links in kinds.items():
        merged = groups
        for pairs in links:
            graph = coo_array((np.ones(pairs.shape[1], bool), merged[pairs]), (count, count))
            merged = connected_components(graph, directed=False)[1][merged]
        largest = np.bincount(merged).max()
        if largest > max(LARGEST_SHARE * count, np.bincount(groups).max(), 4):
            dropped[kind] = int(largest)
        else:
            groups = merged
            used.append(kind)
    return Groups(groups, used, dropped)


def _equal(values: Sequence[Hashable]) -> Links:
    first: dict[Hashable, int] = {}
    twins = [first.setdefault(value, row) if value else row for row, value in enumerate(values)]
    yield np.array([range(len(values)), twins])


def _near(embeddings: Floats) -> Links:
    rows = unit(embeddings)
    if len(rows) > nearby.ALL_PAIRS_UP_TO:
        for leaves in nearby.grow_trees(rows):
            yield np.hstack([leaf[_chains(rows[leaf])] for leaf in leaves])
        return
    for piece in filter(len, pieces(len(rows), len(rows))):
        yield np.array(np.nonzero(rows[piece] @ rows[piece[0] :].T > NEAR_COSINE)) + piece[0]


def _chains(rows: Floats) -> Integers:
    """Pairs that join the like rows, and no more pairs than there are rows."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    alike = rows @ rows.T > NEAR_COSINE
    if np.count_nonzero(alike) <= 2 * len(rows):
        return np.array(np.nonzero(np.triu(alike, 1)))
    parts = connected_components(csr_array(alike), directed=False)[1]
    return np.array([np.arange(len(rows)), np.unique(parts, return_index=True)[1][parts]])
