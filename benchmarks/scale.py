"""How each command's time and memory grow with the dataset: `make bench NAME=scale`.

The encoder is a tiny SigLIP with random weights, so that all else shows. Its scores mean nothing.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from made_up import make_dataset
from timing import report

RECIPE = """
extends = "default"
features = ["image", "text"]
stages.image = { model = "./siglip", store = ["grid"] }
stages.text.model = "./siglip"
heads.mlp.max_checks = 4  # Two epochs at any size, so that the job grows as the dataset does.
"""
COMMANDS = {
    "features": ["features", "--batch-size", "64"],
    "train": ["train"],
    "train on the grid": ["train", "--features", "image.grid", "--head", "linear"],
    "ablate": ["ablate", "--features", "image,text", "--heads", "mlp,linear"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as scratch:
            # In another process, since a child's peak memory starts from its parent's.
            script = f"import tiny_models; tiny_models.save_siglip({scratch + '/siglip'!r})"
            tests = Path(__file__).parents[1] / "tests/support"
            subprocess.run([sys.executable, "-c", script], cwd=tests, check=True)
            (recipe := Path(scratch, "tiny.toml")).write_text(RECIPE)
            data = str(make_dataset(Path(scratch, "memes"), size))
            report(f"{size} memes: inspect", ["inspect", data])
            for name, command in COMMANDS.items():
                flags = [data, "--recipe", str(recipe), "--cache", f"{scratch}/cache"]
                out = [] if name == "features" else ["--out", f"{scratch}/{name}"]
                report(f"{size} memes: {name}", command + flags + out)


if __name__ == "__main__":
    main()
