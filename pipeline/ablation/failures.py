"""Why a dataset's memes failed, in words that name no meme."""

import re
from collections import Counter
from collections.abc import Mapping

NAMING_A_FILE = {
    "no image file": "no image file",
    "cannot read": "the image file cannot be read",
    ".* changed during the run": "the image file changed during the run",
}


def describe_failures(failures: Mapping[int, str], memes: int) -> str:
    """A warning that counts the `failures`, which are reasons by row, by their cause."""
    causes = Counter(map(_cause, failures.values()))
    listed = "; ".join(f"{cause} ({count})" for cause, count in causes.most_common())
    return (
        f"Memes that failed for one variant, and so are left out of all: {len(failures)} of "
        f"{memes}. Why: {listed}."
    )


def _cause(reason: str) -> str:
    """The reason without its file, and without the details, which may quote the meme."""
    for start, cause in NAMING_A_FILE.items():
        if re.match(start, reason, re.DOTALL):
            return cause
    return re.split(r": | \(", reason)[0]
