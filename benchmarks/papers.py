"""Score and time the papers' heads: `make bench NAME=text` or `NAME=visualbert`, with DATA."""

import argparse
import shlex
import tempfile

from timing import report

RUNS = {
    "text": [
        "--head ngram",
        "--head bilstm-cnn",
        "--head bilstm-attention",
        "--head mute --features mbert",
        "--head mute --features xlmr",
    ],
    "visualbert": ["--head visualbert --set encoder=bert --set epochs=2"],
}
STAGES = {"text": "mbert,xlmr", "visualbert": "regions"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", choices=RUNS)
    parser.add_argument("data")
    parser.add_argument("--cache", help="keep the features here, and reuse what it holds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        common = [arguments.data, "--cache", arguments.cache or scratch]
        stages = STAGES[arguments.heads]
        report(f"features {stages}", ["features", *common, "--features", stages])
        for flags in RUNS[arguments.heads]:
            metrics = report(
                flags, ["train", *common, *shlex.split(flags), "--out", f"{scratch}/run"]
            )
            for split in filter(metrics.get, ("val", "test")):
                scores = {n: round(x, 3) for n, x in metrics[split].items() if type(x) is float}
                print(f"  {split}: {scores}", flush=True)


if __name__ == "__main__":
    main()
