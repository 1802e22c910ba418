"""A paper's table with `best` added: `make bench NAME=table DATA=path/to/memes ARGS=mute2022`.

It is printed once for each row that the paper's claims are set against. Finished rows are kept in
the ablation's folder, so the same command goes on after an interruption.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from memefuse.pipeline import Options, ablate, read_dataset
from memefuse.pipeline.recipes.recipe import BUILT_IN, read_recipe
from memefuse.pipeline.report.tables import as_markdown, score_table

BASELINES = {
    "mute2022": ["XLM-R", "VGG16", "ResNet50"],
    "das2020-bert": ["VisualBERT from BERT", "Concat BERT", "text alone"],
}
# To save time, all 12 layers learn but the embeddings do not, and Das's rows have two epochs.
SETTINGS = {"mute2022": {"layers": 12}, "das2020-bert": {"layers": 12, "epochs": 2}}


def with_best(paper: str) -> str:
    """The paper's recipe, whose last table is its variants, with one more."""
    features = json.dumps(read_recipe("best").features)
    return BUILT_IN[paper].read_text() + f'best = {{ head = "auto", features = {features} }}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("paper", choices=BASELINES)
    parser.add_argument("--out", help="the ablation's folder")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    dataset = read_dataset(arguments.data)
    with tempfile.TemporaryDirectory() as scratch:
        (recipe := Path(scratch, "paper.toml")).write_text(with_best(arguments.paper))
        for baseline in BASELINES[arguments.paper]:
            done = ablate(
                dataset,
                settings=SETTINGS[arguments.paper],
                baseline=baseline,
                out=arguments.out or f"runs/{dataset.name}-{arguments.paper}",
                options=Options(recipe=str(recipe)),
            )
            print(as_markdown(score_table(done.record, done.results)), flush=True)
    print(f"Report: {done.report}")


if __name__ == "__main__":
    main()
