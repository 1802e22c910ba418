"""Finding duplicates: the groups that no fold may part, and those that leak across splits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from memefuse.classifiers.blocks import Floats, Integers
from memefuse.classifiers.neighbours import l2_normalise, row_chunks
from memefuse.classifiers.words import split_words
from memefuse.pipeline.data import Meme
from memefuse.pipeline.data.labels import fold_label
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.matching import Kin

NEAR_COSINE, SAME_PIXELS = 0.95, 0.9999
NEAR_JACCARD = 0.7  # Transcripts may differ in one word in ten.
# No balanced folds can be made around a group larger than this share of the memes.
LARGEST_SHARE = 0.2
# A larger connected component (a chain) is cut into pieces of these shares of the memes. Chains of
# similar pictures have many weak links to cut at, so their pieces are smaller.
EXACT_PIECE, SIMILAR_PIECE = 0.1, 0.02
NEVER_CUT = 4  # A group of up to this many memes is never cut.
TEMPLATE_SHARE = 0.5  # Nor is a template of up to this share. A commoner one says little.
MOST_COPIES = 50  # Nor are this many copies of one meme. More are likely a placeholder.
ALL_PAIRS_UP_TO = 20_000  # Memes. Comparing them all takes a few seconds, and misses nothing.
LEAF, TREES = 256, 16  # Of the forest that stands in for all pairs in a larger dataset.

Links = Integers  # Pairs of rows, of shape (2, pairs), the strongest first.
Similarity = Callable[[Integers, Integers], Floats]  # Of each pair from two lists of rows.

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Groups:
    """The result of `find_groups`."""

    ids: Integers  # Each meme's group.
    kinds: list[str]  # What they are grouped by, such as "same text".
    warnings: list[str]  # One for each case in which duplicates could not be kept together.
    # Shape (kinds, memes), with a row for each kind of link whose chain was cut. Duplicates share a
    # number here even if the cut put them in different groups.
    cut_links: Integers


class WordSets:
    """The set of words of each text. A row indexes the texts."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        from scipy.sparse import csr_array

        numbers: dict[str, int] = {}
        cells = [
            (row, numbers.setdefault(word, len(numbers)))
            for row, text in enumerate(texts)
            for word in dict.fromkeys(split_words(text or ""))
        ]
        places, shape = np.array(cells, int).reshape(-1, 2).T, (len(texts), len(numbers) + 1)
        self._words = csr_array((np.ones(len(cells), np.float32), places), shape)

    @property
    def vectors(self) -> Any:
        """Sparse unit vectors, for the search for likely neighbours."""
        return (self._words / np.sqrt(self._words.sum(1)).clip(min=1)[:, None]).tocsr()

    def jaccard(self, rows: Integers, others: Integers) -> Floats:
        """Each pair's Jaccard index, of shape (rows, others)."""
        own, theirs = self._words[rows], self._words[others]
        shared = (own @ theirs.T).toarray()
        either = (own.sum(1)[:, None] + theirs.sum(1) - shared).clip(min=1)
        return np.asarray(shared / either.astype(float))


def grow_trees(vectors: Any) -> Iterator[list[Integers]]:
    """Yield the leaves of each random-projection tree, for dense or sparse unit vectors.

    A tree halves the rows along one random direction after another. A cut seldom separates two
    similar rows, so they are very likely to share a leaf in at least one tree.
    """
    random = np.random.default_rng(0)
    count, width = vectors.shape
    depth = max(0, int(np.ceil(np.log2(count / LEAF))))
    for _ in range(TREES):
        leaves: list[Integers] = [np.arange(count)]
        for along in (vectors @ random.standard_normal((width, depth), np.float32)).T:
            ordered = (rows[np.argsort(along[rows], kind="stable")] for rows in leaves)
            leaves = [half for rows in ordered for half in np.array_split(rows, 2)]
        yield leaves


def drop_linked(rows: Integers, held: Integers, links: Integers) -> Integers:
    """Those of `rows` that are linked to no row of `held`, and so are safe to train on."""
    for kind in links:
        rows = rows[~np.isin(kind[rows], kind[held])]
    return rows


def find_groups(
    memes: Sequence[Meme],
    kin: Sequence[Kin],
    embeddings: Floats | None = None,
    column: str | None = None,
) -> Groups:
    """Group the memes that share a picture, a template or a text.

    With `embeddings` of the pictures, look-alikes are grouped too. Memes that share a value of the
    manifest's `column` always stay together, however many they are.
    """
    both = [own.copies and (own.copies, bare_text(own.text or "")) for own in kin]
    count, largest = len(memes), _largest_group(kin, both)
    ids: Integers = np.arange(count)
    kinds, warnings, cut_links = [], [], []
    if column:
        cells = [meme.origin and meme.origin.label(column) for meme in memes]
        ids = _join(ids, _equal([cell and fold_label(cell) for cell in cells], count)[0])
        kinds.append(f"same {column}")
    shared: dict[str, Sequence[Hashable]] = {
        "same meme": both,
        "same image": [own.copies for own in kin],
        "same text": [meme.text and bare_text(meme.text) for meme in memes],
        "same template": [own.template for own in kin],
    }
    links: list[tuple[str, Links, float]] = []  # Kind, pairs, and the piece size if a chain is cut.
    piece = max(EXACT_PIECE * count, NEVER_CUT)
    for kind, values in shared.items():
        if any(values):
            pairs, too_common = _equal(values, largest)
            links.append((kind, pairs, piece))
            if too_common:
                warnings.append(
                    f"{too_common} of {count} memes are not grouped by {kind}, since a value that "
                    "over a fifth of them share is too common for one group. It is set aside."
                )
    # Among memes with pictures, a near duplicate is known by its picture.
    if bare := [row for row, own in enumerate(kin) if not own.copies and memes[row].text]:
        words = WordSets([memes[row].text for row in bare])
        near = np.array(bare)[_near(words.vectors, words.jaccard, NEAR_JACCARD)[0]]
        links.append(("similar text", near, piece))
    if embeddings is not None:
        units = l2_normalise(embeddings)
        near, cosines = _near(units, lambda a, b: units[a] @ units[b].T, NEAR_COSINE)
        same = near[:, cosines > SAME_PIXELS]
        links += [("similar image", same, piece), ("similar image", near, SIMILAR_PIECE * count)]
    for kind, pairs, piece in links:
        joined = _join(ids, pairs)
        in_chain = np.bincount(joined)[joined] > largest
        loose = in_chain[pairs[0]] & (ids[pairs[0]] != ids[pairs[1]])
        if loose.any():
            joined = _join(ids, np.hstack([pairs[:, ~loose], _cut(ids, pairs[:, loose], piece)]))
            own = _join(np.arange(count), pairs)
            cut_links.append(np.where(np.bincount(own)[own] > largest, ~np.arange(count), own))
            warnings.append(
                f"Links by {kind} chain {in_chain.sum()} of {count} memes together. That is too "
                "many for one group, so the chain is cut at its weakest links. Like memes may then "
                "be left out of training, or make the scores too high."
            )
        ids = joined
    kinds += dict.fromkeys(kind for kind, _, _ in links)
    return Groups(ids, kinds, warnings, np.array(cut_links, int).reshape(-1, count))


def _largest_group(kin: Sequence[Kin], memes: Sequence[Hashable]) -> float:
    """The most memes in a group. Unbalanced folds are better than a meme or a photo on both sides.

    `memes` has a value that copies of one meme share.
    """
    copies = (size for size in Counter(filter(None, memes)).values() if size <= MOST_COPIES)
    # One unchanged picture under many texts is more likely a placeholder than a template.
    captions = Counter(template for template, _ in {(own.template, own.copies) for own in kin})
    sizes = Counter(own.template for own in kin if captions[own.template] > 1).values()
    templates = (size for size in sizes if size <= TEMPLATE_SHARE * len(kin))
    return max(LARGEST_SHARE * len(kin), NEVER_CUT, *copies, *templates)


def _join(ids: Integers, pairs: Links) -> Integers:
    """The group ids after merging all groups that these pairs link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1], bool), ids[pairs]), (len(ids), len(ids)))
    joined: Integers = connected_components(graph, directed=False)[1][ids]
    return joined


def _cut(ids: Integers, pairs: Links, most: float) -> Links:
    """The links that can be kept, in their order, while no group grows past `most` memes."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, sizes = DisjointSet(np.unique(ids[pairs]).tolist()), np.bincount(ids).tolist()
    kept = []
    for index, ends in enumerate(ids[pairs].T.tolist()):
        a, b = (groups[end] for end in ends)
        if (size := sizes[a] + sizes[b]) <= most and groups.merge(a, b):
            sizes[groups[a]] = size
            kept.append(index)
    return pairs[:, kept]


def _equal(values: Sequence[Hashable], most: float) -> tuple[Links, int]:
    """Links between equal values, rarest first, and the number of rows with too common a value."""
    first: dict[Hashable, int] = {}
    twins = np.array([first.setdefault(v, row) if v else row for row, v in enumerate(values)])
    sizes = np.bincount(twins)[twins]
    rows = np.lexsort([twins, sizes])
    rows = rows[(sizes[rows] > 1) & (sizes[rows] <= most)]
    return np.array([rows, twins[rows]]), int((sizes > most).sum())


def _near(vectors: Any, similarity: Similarity, least: float) -> tuple[Links, Floats]:
    """The links between rows that are at least so similar, and their similarities.

    `vectors` has a unit vector for each row, by which a large dataset's likely pairs are found.
    """
    found = [
        _alike(similarity(some, others), least, some, others) for some, others in _blocks(vectors)
    ]
    pairs, distances = (np.hstack(part) for part in zip(*found, strict=True))
    order = np.argsort(distances, kind="stable")
    return pairs[:, order], 2 - distances[order]


def _blocks(vectors: Any) -> Iterator[tuple[Integers, Integers]]:
    """Blocks of rows to compare: all pairs, or for a large dataset the likely neighbours."""
    if (count := vectors.shape[0]) > ALL_PAIRS_UP_TO:
        return ((leaf, leaf) for leaves in grow_trees(vectors) for leaf in leaves)
    return ((p, np.arange(p[0], count)) for p in filter(len, row_chunks(count, count)))


def _alike(block: Floats, least: float, some: Integers, others: Integers) -> tuple[Links, Floats]:
    """Similar pairs and their distances. If there are many, only their minimum spanning tree."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    a, b = np.nonzero((block >= least) & (some[:, None] < others))
    # A sparse graph would read a distance of zero as no edge.
    pairs, distances = np.array([some[a], others[b]]), 2 - block[a, b]
    if len(distances) <= len(others):
        return pairs, distances
    nodes, ends = np.unique(pairs, return_inverse=True)
    graph = coo_array((distances, ends.astype(np.int32)), (len(nodes), len(nodes)))
    tree = minimum_spanning_tree(graph).tocoo()
    return nodes[np.array(tree.coords)], tree.data


@dataclass(frozen=True)
class Leakage:
    """For each scored meme, whether it duplicates a training or validation meme of its round."""

    exact: Flags  # The same picture file and the same text.
    near: Flags  # Not exact: an edited copy, or similar to one meme in picture and text.
    picture: Flags  # The same template or a similar picture, whatever the text.

    @property
    def clean(self) -> Integers:
        """The positions of the scored memes that are neither exact nor near duplicates."""
        return np.flatnonzero(~(self.exact | self.near))

    def counts(self) -> dict[str, int]:
        return {name: int(flags.sum()) for name, flags in vars(self).items()}


@dataclass(frozen=True)
class DuplicateIndex:
    """What duplicates among some memes are told by. Each field has an entry for each meme.

    A missing picture or text counts as matching, so a text-only dataset is compared by its texts.
    """

    memes: Sequence[Meme]
    pictures: Sequence[str | None]  # Their digests.
    kin: Sequence[Kin]
    embeddings: Floats | None  # Of the pictures.
    _searched: dict[tuple[bytes, ...], Leakage] = field(default_factory=dict)

    def take(self, rows: Integers) -> Self:
        return type(self)(
            [self.memes[row] for row in rows],
            [self.pictures[row] for row in rows],
            [self.kin[row] for row in rows],
            None if self.embeddings is None else self.embeddings[rows],
        )

    def groups(self, rows: Integers, column: str | None) -> Groups:
        """Group these rows. The arrays have an entry for every meme, which is 0 for the others."""
        part = self.take(rows)
        found = find_groups(part.memes, part.kin, part.embeddings, column)
        ids = np.zeros((1 + len(found.cut_links), len(self.memes)), int)
        ids[:, rows] = [found.ids, *found.cut_links]
        return Groups(ids[0], found.kinds, found.warnings, ids[1:])

    def leakage(self, rounds: Sequence[tuple[Integers, Integers]]) -> Leakage:
        """Compare the scored rows of each round, which come second, with those its model saw."""
        if (key := tuple(rows.tobytes() for pair in rounds for rows in pair)) not in self._searched:
            self._searched[key] = self._search(rounds)
        return self._searched[key]

    @cached_property
    def _words(self) -> tuple[Integers, WordSets]:
        texts = [meme.text or "" for meme in self.memes]
        return _numbered(map(bare_text, texts)), WordSets(texts)

    def _search(self, rounds: Sequence[tuple[Integers, Integers]]) -> Leakage:
        count, (wordings, words) = len(self.memes), self._words
        same = _numbered(self.pictures) * count + _numbered(meme.text for meme in self.memes)
        templates = _numbered(own.template for own in self.kin)
        units = None if self.embeddings is None else l2_normalise(self.embeddings)
        seen, round_of = np.zeros((len(rounds), count), bool), np.full(count, -1)
        exact, near, picture = np.zeros((3, count), bool)
        for number, (known, scored) in enumerate(rounds):
            seen[number, known], round_of[scored] = True, number
            for flags, ids in ((exact, same), (picture, templates)):
                flags[scored] = np.isin(ids[scored], ids[known])
        for rows, others in _candidates(round_of >= 0, seen.max(0), words, units):
            like_picture = templates[rows, None] == templates[others]
            if units is not None:
                like_picture |= units[rows] @ units[others].T > NEAR_COSINE
            like_picture &= seen[:, others][round_of[rows]]
            if not (found := like_picture.any(1)).any():
                continue
            rows, like_picture = rows[found], like_picture[found]
            like_text = wordings[rows, None] == wordings[others]
            like_text |= words.jaccard(rows, others) >= NEAR_JACCARD
            picture[rows] = True
            near[rows] |= (like_picture & like_text).any(1)
        near[[*_edited_copies(self.kin, np.where(exact | near, -1, round_of), seen)]] = True
        order = np.concatenate([scored for _, scored in rounds])
        return Leakage(exact[order], (near & ~exact)[order], picture[order] & any(self.pictures))


def find_similar_texts(texts: Sequence[str | None], known: Sequence[str]) -> Flags:
    """Whether each text has nearly the words of a known one, or differs only in its punctuation."""
    wordings = {*map(bare_text, known)}
    found = np.array([bool(text and bare_text(text) in wordings) for text in texts], bool)
    words, is_known = WordSets([*texts, *known]), np.arange(len(texts) + len(known)) >= len(texts)
    for rows, others in _candidates(~is_known, is_known, words, None):
        found[rows] |= (words.jaccard(rows, others) >= NEAR_JACCARD).any(1)
    return found


def _edited_copies(kin: Sequence[Kin], round_of: Integers, seen: Flags) -> Iterator[int]:
    """The memes with a round, of which `memefuse copies` finds a copy that its model has seen."""
    families = defaultdict(list)
    for row, own in enumerate(kin):
        families[own.copies].append(row)
    for row in np.flatnonzero(round_of >= 0).tolist():
        own = kin[row]
        others = (other for other in families[own.copies] if seen[round_of[row], other])
        if own.copies and any(own.is_copy_of(kin[n]) for n in islice(others, MOST_COPIES)):
            yield row


def _numbered(values: Iterable[str | None]) -> Integers:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _candidates(
    scored: Flags, known: Flags, words: WordSets, units: Floats | None
) -> Iterator[tuple[Integers, Integers]]:
    """Batches of scored memes, each with the training memes that they might duplicate."""
    if len(scored) <= ALL_PAIRS_UP_TO:
        rows, others = np.flatnonzero(scored), np.flatnonzero(known)
        yield from ((rows[piece], others) for piece in row_chunks(len(rows), len(others)))
        return
    # Search by text and by picture, since thousands of memes may share either one.
    for vectors in [words.vectors] if units is None else [words.vectors, units]:
        for leaves in grow_trees(vectors):
            yield from ((leaf[scored[leaf]], leaf[known[leaf]]) for leaf in leaves)
