"""How well and how fast copies are found: `make bench NAME=copies DATA=FOLDER`.

FOLDER holds the suite, as for suite.py. Its memes are halved by their ids' digests. The
matcher's settings were chosen on the even half, and this measures the odd one.
No test split is read.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import cycle
from operator import contains
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pdqhash
from edits import EDITS, NEAR_MISSES, Picture, as_jpeg, caption, words
from hiding import LAYOUTS, Disguises
from made_up import add_fillers
from PIL import ImageOps
from rows import read_suite
from timing import report, timed

from memefuse.classifiers.neighbours import l2_normalise
from memefuse.pipeline import Dataset, Meme, Options
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.data.text import bare_text
from memefuse.pipeline.evaluation.duplicates import NEAR_COSINE
from memefuse.pipeline.matching import KnownMemes, Matcher, SketchedMemes
from memefuse.pipeline.matching.sketches import Sketches
from memefuse.pipeline.recipes import read_recipe
from memefuse.pipeline.stages.fill import fill_cache

PDQ_DISTANCE = 31
LIKE_COSINE, MOST_SHARED = 0.85, 0.3  # Of a real near miss: its pictures, and its texts' trigrams.
VARIANTS = 300
HIDDEN = 20
REPOSTS = (160, 1000)

Pair = tuple[Meme, Meme]  # A new meme and a known one.


def opened(meme: Meme) -> Picture:
    assert meme.image
    return decode_image(meme.image.read_bytes(), None)


def saved(picture: Picture, folder: Path, random: Random) -> Meme:
    """Half are compressed once more, as an upload would be."""
    path = folder / f"{random.getrandbits(64):x}.png"
    picture = as_jpeg(picture, random.randint(75, 95)) if random.random() < 0.5 else picture
    picture.save(path, compress_level=1)
    return Meme(path.name, "new", path, None, None)


def embed(memes: Sequence[Meme], folder: Path) -> Any:
    dataset = Dataset("pairs", folder, tuple(memes), (), {})
    cached = fill_cache(dataset, read_recipe("default"), ["image"], Options())
    return l2_normalise(np.asarray(cached.read(cached.features[0], range(len(memes)))))


def make_pairs(sample: Sequence[Meme], folder: Path) -> dict[str, list[Pair]]:
    """In every other pair, it is the known meme that is the edited one."""
    random, pairs = Random(1), dict[str, list[Pair]]()
    for number, meme in enumerate(sample):
        picture = opened(meme)
        made = {name: [edit(picture, random), picture] for name, edit in EDITS.items()}
        made |= {name: make(picture, random) for name, make in NEAR_MISSES.items()}
        first, second = NEAR_MISSES["two captions"](picture, random)
        made["two captions, one edited"] = [first, random.choice([*EDITS.values()])(second, random)]
        for name, both in made.items():
            a, b = (meme if each is picture else saved(each, folder, random) for each in both)
            pairs.setdefault(name, []).append((b, a) if number % 2 else (a, b))
    return pairs


def real_near_misses(memes: Sequence[Meme], folder: Path) -> list[Pair]:
    vectors, texts = embed(memes, folder), [bare_text(meme.text or "") for meme in memes]
    trigrams = [{text[i : i + 3] for i in range(len(text) - 2)} for text in texts]
    return [
        (replace(memes[a], text=None), replace(memes[b], text=None))
        for a, b in np.argwhere(np.tril(vectors @ vectors.T > LIKE_COSINE, -1))
        if len(trigrams[a] & trigrams[b]) < MOST_SHARED * min(len(trigrams[a]), len(trigrams[b]))
    ]


def matched(pairs: Sequence[Pair], others: Sequence[Meme], options: Options) -> list[bool]:
    """Whether a search among the pairs' known memes and the others gives each one's own."""
    known = [*dict.fromkeys([*(meme for _, meme in pairs), *others])]
    matcher = Matcher(SketchedMemes(known, options), range(len(known)))
    sought = SketchedMemes([new for new, _ in pairs], options)
    return [
        any(known[row] == own for row, _ in matcher.find(sought, place))
        for place, (_, own) in enumerate(pairs)
    ]


def pdq_matches(new: Meme, known: Meme) -> bool:
    """By any of the new picture's eight turned and mirrored hashes."""
    hashes, _ = pdqhash.compute_dihedral(np.asarray(opened(new)))
    own, _ = pdqhash.compute(np.asarray(opened(known)))
    return bool((np.array(hashes) != own).sum(1).min() <= PDQ_DISTANCE)


def accuracy(memes: list[Meme], folder: Path, options: Options, count: int, cosines: int) -> None:
    bare = [replace(meme, text=None) for meme in memes]
    sample = Random(0).sample(bare, count)
    pairs = make_pairs(sample, folder) | {"real, by transcripts": real_near_misses(memes, folder)}
    print(f"Matched, among {len(bare)} known pictures:\n{'':28}pairs memefuse    PDQ cosine")
    for name, own in pairs.items():
        ours = matched(own, bare, options)
        few = own if name.startswith("real") else own[:cosines]
        vectors = embed([meme for pair in few for meme in pair], folder)
        near = (vectors[::2] * vectors[1::2]).sum(1) > NEAR_COSINE
        shares = np.mean(ours), np.mean([pdq_matches(*pair) for pair in own]), near.mean()
        print(f"{name:28}{len(own):5}  ", *(f"{share:6.1%}" for share in shares), flush=True)
    for (new, known), is_match in zip(own, ours, strict=True):
        if is_match:
            print(f"  to look at: {new.image} {known.image}")


def one_template(template: Meme, folder: Path, options: Options) -> None:
    """Edited copies of some of a template's many variants."""
    random, picture = Random(2), opened(template)
    texts = sorted({words(random, 3, 7) for _ in range(VARIANTS)})
    variants = [caption(picture, 0, text, "over") for text in texts]
    edited = [
        edit(each, random) for each, edit in zip(variants, [*EDITS.values()] * 10, strict=False)
    ]
    memes = [saved(each, folder, random) for each in [*variants, *edited]]
    known = KnownMemes(SketchedMemes(memes[: len(variants)], options), [None] * len(variants))
    sought, start = SketchedMemes(memes[len(variants) :], options), time.perf_counter()
    found = known.match(sought)
    right = sum(first == row for row, [(first, _)] in found.items())
    print(
        f"Among {len(variants)} captions of one picture, {len(edited)} edited copies: "
        f"{right} found, {len(found) - right} with a false match, "
        f"{1000 * (time.perf_counter() - start) / len(edited):.0f} ms each"
    )


def hidden(memes: list[Meme], others: list[Meme], folder: Path, options: Options) -> None:
    """Known memes within animations and tall screenshots, among pictures of the `others`."""
    own = Disguises([Path(str(meme.image)) for meme in others])
    known = [replace(meme, text=None) for meme in memes]
    matcher = Matcher(SketchedMemes(known, options), range(len(known)))
    rows = Random(5).sample(range(len(known)), HIDDEN)
    ways: dict[str, Callable[[Picture, str], bytes]] = {
        "behind a cover frame": lambda picture, _: own.behind_cover(picture),
        "in a screenshot 4 times as tall as wide": own.in_screenshot,
        "in one 10 times as tall": lambda picture, layout: own.in_screenshot(picture, layout, 10),
    }
    for name, hide in ways.items():
        paths = [folder / f"{name} {row}" for row in rows]
        for path, row, layout in zip(paths, rows, cycle(LAYOUTS)):
            path.write_bytes(hide(opened(known[row]), layout))
        new = SketchedMemes([Meme(path.name, "new", path, None, None) for path in paths], options)
        found = (dict(matcher.find(new, at, mutual=False)) for at in range(HIDDEN))
        print(f"{name}: {sum(map(contains, found, rows))} of {HIDDEN} found")


def viral(meme: Meme, folder: Path, options: Options) -> None:
    """Resized and recompressed reposts of one meme, once their keypoints are cached."""
    random, picture, reposts = Random(4), opened(meme), []
    for number in range(max(REPOSTS)):
        repost = ImageOps.scale(picture, random.uniform(0.6, 1))
        repost.save(path := folder / f"repost-{number}.jpg", quality=random.randint(50, 95))
        reposts.append(Meme(path.name, "new", path, None, None))
    for count in REPOSTS:
        matcher, start = Matcher(SketchedMemes(reposts[:count], options)), time.process_time()
        firsts = [first for first, _ in matcher.group().values()]
        print(
            f"{count} reposts: {len(firsts)} rows, {firsts.count(0)} against the first, "
            f"{time.process_time() - start:.1f} s of CPU"
        )


def speed(
    memes: list[Meme], others: list[Meme], folder: Path, options: Options, total: int
) -> None:
    """The known are the real `memes`, and fillers that are made of the `others`."""
    random, known, new = Random(3), folder / "known", folder / "new"
    known.mkdir()
    new.mkdir()
    for number, meme in enumerate(memes):
        assert meme.image
        (known / f"{number}{Path(meme.image.name).suffix}").write_bytes(meme.image.read_bytes())
    edits = [*EDITS.values()] * 25
    sought = [
        saved(edit(opened(meme), random), new, random)
        for meme, edit in zip(random.sample(memes, len(edits)), edits, strict=True)
    ]
    add_fillers(known, total - len(memes), Sketches(others, options), Path(str(options.cache)))
    time.sleep(2)  # Younger files' digests are not remembered.
    command = ["copies", str(new), "--of", str(known), "--cache", str(options.cache)]
    command += ["--out", str(folder / "matches.csv")]
    report("The command, which first hashes the files and reads the new pictures", command)
    counts = report(f"Again: {len(sought)} edited copies against {total} known memes", command)
    print(f"Found: {counts['copies']} of {counts['searched']}")
    files = [Meme("", "", path, None, None) for path in known.iterdir()]
    index = KnownMemes(SketchedMemes(files, options, known), [None] * total)
    seconds = [timed(index.match, SketchedMemes([meme], options))[0] for meme in sought]
    mean, worst = 1000 * np.mean(seconds), 1000 * np.quantile(seconds, 0.95)
    print(f"A search: {mean:.0f} ms on average, and {worst:.0f} ms at the 95th centile")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["accuracy", "template", "hidden", "viral", "speed"])
    parser.add_argument("--sample", type=int, default=150, help="pictures to edit")
    parser.add_argument("--cosines", type=int, default=10, help="of them, for the slow cosine")
    parser.add_argument("--known", type=int, default=100_000, help="for the speed")
    arguments = parser.parse_args()
    halves: list[list[Meme]] = [[], []]
    for meme in (meme for dataset in read_suite(arguments.folder) for meme in dataset.memes):
        halves[sha256(meme.id.encode()).digest()[-1] % 2].append(meme)
    others, memes = halves
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = Options(cache=folder / "cache")
        if arguments.part in (None, "accuracy"):
            accuracy(memes, folder, options, arguments.sample, arguments.cosines)
        if arguments.part in (None, "template"):
            one_template(memes[0], folder, options)
        if arguments.part in (None, "hidden"):
            hidden(memes, others, folder, options)
        if arguments.part in (None, "viral"):
            viral(memes[0], folder, options)
        if arguments.part in (None, "speed"):
            speed(memes, others, folder, options, arguments.known)


if __name__ == "__main__":
    main()
