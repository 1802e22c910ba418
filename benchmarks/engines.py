"""The OCR engines side by side: `make bench NAME=engines DATA=path/to/memes`.

With transcripts, each is judged by the words that it finds. Without, by the cross-validated AUROC
of character n-grams on its text alone. The memes that it marks as unread are counted too.
"""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from ocr import describe_words

from memefuse.features import OCR_ENGINES
from memefuse.pipeline import Dataset, Options, ablate, read_dataset
from memefuse.pipeline.stages.fill import fill_cache
from memefuse.pipeline.stages.plan import recipe_for

FOLDS = 5


def score_text_alone(dataset: Dataset) -> str:
    texts = dataset.with_memes(replace(meme, image=None) for meme in dataset.memes)
    with tempfile.TemporaryDirectory() as scratch:
        # A recipe with no text encoder, or `ablate` would add one as a baseline and run it.
        recipe = Path(scratch, "ngram.toml")
        recipe.write_text('stages.ocr.extractor = "auto"\nfeatures = ["ocr"]\n')
        options = Options(cache=Path(scratch, "cache"), recipe=str(recipe))
        done = ablate(
            texts, heads=["ngram"], folds=FOLDS, out=Path(scratch, "out"), options=options
        )
    [row] = (row for row in done.results if row["head"] == "ngram")
    return f"AUROC {row['mean']:.3f} ({row['low']:.3f} to {row['high']:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--sample", type=int, default=300, help="so many memes, always the same")
    parser.add_argument("--engines", nargs="+", default=[*OCR_ENGINES])
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    memes = random.Random(0).sample(dataset.memes, min(arguments.sample, len(dataset.memes)))
    bare = dataset.with_memes(replace(meme, text=None) for meme in memes)
    for engine in arguments.engines:
        options = Options(ocr=engine)
        done = fill_cache(bare, recipe_for(options), None, options, raw_text=True)
        read = done.with_texts(bare)
        print(f"{engine}: {len(done.unread)} of {len(memes)} memes are unread")
        if dataset.has("text"):
            texts = ([meme.text or "" for meme in each] for each in (memes, read.memes))
            print(f"{engine}: {describe_words(*texts)}", flush=True)
        else:
            print(f"{engine}: {score_text_alone(read)}", flush=True)


if __name__ == "__main__":
    main()
