"""The cross-validated scores and the transfer matrix: `make bench NAME=suite DATA=FOLDER`.

FOLDER holds a folder, or a `.toml` file, for each dataset. No test split is read.
"""

import argparse
import os
from pathlib import Path

from rows import read_suite

from memefuse.pipeline import Options, ablate
from memefuse.pipeline.report.tables import as_markdown, score_table, transfer_table

FOLDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="best")
    parser.add_argument("--features", action="append", help="a variant, in place of the recipe's")
    parser.add_argument("--head", help="for those variants")
    parser.add_argument("--sample", type=int, help="so many fixed memes of each, and no matrix")
    parser.add_argument("--out", help="the ablation's folder")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    done = ablate(
        read_suite(arguments.folder, arguments.sample),
        arguments.features,
        heads=arguments.head,
        folds=FOLDS,
        transfer=not arguments.sample,
        out=arguments.out,
        options=Options(recipe=arguments.recipe),
    )
    print(as_markdown(score_table(done.record, done.results)))
    if cells := done.record.get("transfer"):
        print(as_markdown(transfer_table(done.record, cells)))
    print(f"Report: {done.report}")


if __name__ == "__main__":
    main()
