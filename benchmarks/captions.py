"""The captioners' speed on cached features, and their scores: `make bench NAME=captions DATA=...`.

A time covers reading the features from the cache, and the beam search at the stage's settings.
"""

import argparse
import statistics
import time

from memefuse.features.device import Device
from memefuse.pipeline import Dataset, Options, demo_dataset
from memefuse.pipeline.fitting.captioner import score_captions
from memefuse.pipeline.fitting.corpus import read_corpus
from memefuse.pipeline.recipes import Feature, read_recipe
from memefuse.pipeline.stages.fill import fill_cache

REPEATS = 3


def caption(dataset: Dataset, name: str, options: Options) -> tuple[list[str], float]:
    """Each picture's caption, and the median rate in pictures a second."""
    cached = fill_cache(dataset, read_recipe(options.recipe), [name], options)
    if cached.failures:
        raise SystemExit("some pictures are unusable; see `memefuse inspect`")
    stage, device = cached.stages[name], Device(options.device)
    encoder, rates = stage.extractor.load(device), []
    for _ in range(REPEATS):
        start, captions = time.perf_counter(), list[str]()
        for first in range(0, len(dataset.memes), device.batch_size):
            rows = range(len(dataset.memes))[first : first + device.batch_size]
            columns = {
                part: cached.read(Feature(source.name, column), rows)
                for part, (source, column) in stage.sources.items()
            }
            batch = [{part: own[at] for part, own in columns.items()} for at in range(len(rows))]
            captions += map(str, encoder(batch)["caption"])
        rates.append(len(captions) / (time.perf_counter() - start))
    return captions, statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="without it, the demo's pictures, and no scores")
    parser.add_argument("--split", default="test", choices=["val", "test"])
    parser.add_argument("--cache")
    parser.add_argument("--recipe", default="default")
    arguments = parser.parse_args()
    options = Options(cache=arguments.cache, recipe=arguments.recipe)
    references = None
    if arguments.corpus:
        corpus = read_corpus(arguments.corpus)
        memes = corpus.pictures.memes
        rows = [row for row, meme in enumerate(memes) if meme.split == arguments.split]
        dataset = corpus.pictures.with_memes(memes[row] for row in rows)
        references = [corpus.captions[row] for row in rows]
    else:
        dataset = demo_dataset(options.cache)
    for name in ("caption-sat", "caption-butd"):
        captions, rate = caption(dataset, name, options)
        scores = score_captions(captions, references) if references else {}
        shown = "".join(f"  {key} {value:.1f}" for key, value in scores.items())
        print(f"{name:13} {len(captions)} pictures  {rate:.0f} a second{shown}", flush=True)


if __name__ == "__main__":
    main()
