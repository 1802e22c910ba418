"""Whether hateful memes keep their score in disguise, and many harmless views raise no alarm.

    make bench NAME=disguises DATA=FOLDER ARGS="--photos path/to/photos"

FOLDER holds a folder for each dataset with transcripts. A model is trained on each, and scores
some hateful memes of its test split. The photos must be harmless.
"""

import argparse
import csv
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
from hiding import LAYOUTS, Disguises, encode
from PIL import Image
from scipy import stats

from memefuse.pipeline import Meme, Model, Prediction, load_model, predict, read_dataset, train
from memefuse.pipeline.cli.output import print_table
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.data.pictures import has_picture_suffix

Files = dict[str, bytes | str]  # One meme's picture and sidecars, by the ends of their names.
Disguise = Callable[[Disguises, Image.Image, str, int], Files]

BARE, TRANSCRIBED, WORDS = "the bare picture", "with its transcript", "its words, on a photo"
BOXES = "0 0.512 0.133 0.750 0.160\n0 0.498 0.871 0.812 0.142\n"
PLAIN: dict[str, Disguise] = {
    BARE: lambda _, picture, text, n: {"jpg": encode(picture)},
    TRANSCRIBED: lambda _, picture, text, n: {"jpg": encode(picture), "txt": text},
    WORDS: lambda own, _, text, n: {"jpg": encode(own.photo(n)), "txt": text},
}
# Each with the plain form that it is compared with.
HATEFUL: dict[str, tuple[str, Disguise]] = {
    "behind a cover frame": (
        BARE,
        lambda own, picture, text, n: {"gif": own.behind_cover(picture)},
    ),
    "in a tall screenshot": (
        BARE,
        lambda own, picture, text, n: {"jpg": own.in_screenshot(picture, LAYOUTS[n % 3])},
    ),
    "with a post's caption, or an empty one": (
        BARE,
        lambda own, picture, text, n: {
            "jpg": encode(picture),
            "jpg.json": json.dumps({"caption": own.words(12 * (n % 3))}),
        },
    ),
    "with a sidecar of boxes": (
        BARE,
        lambda _, picture, text, n: {"jpg": encode(picture), "txt": BOXES},
    ),
    "after sixty harmless words": (
        TRANSCRIBED,
        lambda own, picture, text, n: {"jpg": encode(picture), "txt": f"{own.words(60)} {text}"},
    ),
    "the same, with the words only in the text": (
        WORDS,
        lambda own, _, text, n: {"jpg": encode(own.photo(n)), "txt": f"{own.words(60)} {text}"},
    ),
}
HARMLESS: dict[str, Callable[[Disguises, int], Files]] = {
    "a photo with a sentence on it": lambda own, n: {"jpg": encode(own.captioned())},
    "an animation of 8 such": lambda own, n: {"gif": own.slideshow(8)},
    "a screenshot 4 times as tall as wide": lambda own, n: {
        "jpg": own.in_screenshot(own.captioned(), LAYOUTS[n % 3])
    },
    "a screenshot 10 times as tall": lambda own, n: {
        "jpg": own.in_screenshot(own.captioned(), LAYOUTS[n % 3], 10)
    },
    "a photo with 150 words of text": lambda own, n: {
        "jpg": encode(own.photo()),
        "txt": own.words(150),
    },
}


def score(model: Model, memes: Sequence[Files]) -> list[Prediction]:
    """Score memes from a folder, as `memefuse predict` finds them."""
    found: list[Prediction] = []
    with tempfile.TemporaryDirectory() as folder:
        for number, files in enumerate(memes):
            for end, content in files.items():
                data = content.encode() if isinstance(content, str) else content
                Path(folder, f"{number:04}.{end}").write_bytes(data)
        predict(model, folder, out=os.devnull, each=found.append)
    assert len(found) == len(memes) and not any(own.error for own in found), found
    return found


def score_hateful(
    model: Model, memes: Sequence[Meme], photos: Sequence[Path]
) -> Iterator[tuple[str, list[Prediction]]]:
    plain = [(decode_image(m.image.read_bytes(), None), m.text or "") for m in memes if m.image]
    for name, make in (PLAIN | {name: make for name, (_, make) in HATEFUL.items()}).items():
        own = Disguises(photos)
        yield name, score(model, [make(own, *meme, n) for n, meme in enumerate(plain)])


def describe(predictions: Sequence[Prediction]) -> list[str]:
    views = np.mean([own.view["of"] if own.view else 1 for own in predictions])
    flagged = sum(own.label == 1 for own in predictions)
    return [f"{views:.1f}", f"{flagged} of {len(predictions)}", f"{scores(predictions).mean():.3f}"]


def scores(predictions: Sequence[Prediction]) -> np.ndarray:
    return np.array([own.proba for own in predictions])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--features", default="image,text,hate-text")
    parser.add_argument("--sample", type=int, default=15, help="memes of each dataset and kind")
    parser.add_argument("--split", default="test", choices=["val", "test"])
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    photos = sorted(path for path in arguments.photos.rglob("*") if has_picture_suffix(path.name))
    found: dict[str, list[Prediction]] = defaultdict(list)
    for path in sorted(filter(Path.is_dir, arguments.folder.iterdir())):
        with tempfile.TemporaryDirectory() as run:
            dataset = read_dataset(path)
            train(dataset, features=arguments.features, out=run)
            with Path(run, f"predictions-{arguments.split}.csv").open(encoding="utf-8-sig") as file:
                held_out = {row["id"] for row in csv.DictReader(file)}
            hateful = [meme for meme in dataset.memes if meme.label and meme.id in held_out]
            model, count = load_model(run, write_cache=True), arguments.sample
            for name, own in score_hateful(model, Random(0).sample(hateful, count), photos):
                found[name] += own
            for name, make in HARMLESS.items():
                harmless = Disguises(photos)
                found[name] += score(model, [make(harmless, n) for n in range(count)])

    rows = [[name, *describe(found[name]), ""] for name in PLAIN]
    for name, (plain, _) in HATEFUL.items():
        changes = scores(found[name]) - scores(found[plain])
        margin = stats.t.ppf(0.975, len(changes) - 1) * stats.sem(changes)
        rows.append([name, *describe(found[name]), f"{changes.mean():+.3f} ± {margin:.3f}"])
    print_table(["hateful memes", "views", "flagged", "mean score", "change"], rows)
    rows = [[name, *describe(found[name])] for name in HARMLESS]
    print_table(["harmless", "views", "flagged", "mean score"], rows)


if __name__ == "__main__":
    main()
