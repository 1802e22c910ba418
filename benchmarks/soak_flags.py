"""The flags of `make soak`, which it gives to each of its scripts."""

import argparse
import random


def start_soak(description: str | None) -> int:
    """Read the flags and seed `random`. Returns the number of kills to make."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    return int(arguments.kills)
