"""Info-ZIP's `zip` and GNU `tar`, on a folder in which one picture has a Bengali name."""

import csv
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from draw import CLASSES, MEMES, emptied

# Past 100 bytes, for which a tar needs a header of its own.
BENGALI = "নীল আকাশের ছবি " * 3 + "১.jpg"
TAR = ["tar", "--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]

out = emptied("archives")
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "memes/img").mkdir(parents=True)
    with Path(scratch, "memes/memes.csv").open("w", encoding="utf-8", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["id", "image", "text", "label", "split"])
        for meme in MEMES:
            name = f"img/{BENGALI if meme.id == 'm1' else meme.picture.name}"
            shutil.copyfile(meme.picture, Path(scratch, "memes", name))
            manifest.writerow([meme.id, name, meme.text, CLASSES[meme.label], meme.split])

    def run(*command):
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        return subprocess.check_output(command, cwd=scratch, env=environment)

    run("zip", "-r", out / "memes.zip", "memes")
    run("zip", "-r", "-fz", out / "zip64.zip", "memes")
    # Into a pipe, it writes each member's sizes after its data.
    (out / "piped.zip").write_bytes(run("zip", "-qr", "-", "memes"))
    run(*TAR, "--file", out / "memes.tar", "memes")
    run(*TAR, "--file", out / "dot.tar", "--directory", "memes", ".")
