"""Time the default ablation and its report on a filled cache: `make bench NAME=ablate DATA=...`."""

import argparse
import tempfile
from pathlib import Path

from timing import measure, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ablate`.")
    parser.add_argument("data", nargs="?", help="a dataset; without it, the demo")
    parser.add_argument("--cache", help="the cache, if it is not the usual one")
    arguments, flags = parser.parse_known_args()
    common = [
        *filter(None, [arguments.data]),
        *(["--cache", arguments.cache] if arguments.cache else []),
    ]
    measure(["features", *common])
    with tempfile.TemporaryDirectory() as scratch:
        command = ["ablate", *common, *flags, "--out", scratch]
        rows = report("ablate", command)["results"]
        report("ablate, with every variant finished", command)
        print(f"{len(rows)} variants, {sum(row['seeds'] or 0 for row in rows)} models\n")
        print(Path(scratch, "results.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
