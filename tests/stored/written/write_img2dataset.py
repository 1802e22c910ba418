"""img2dataset's three outputs, downloaded from a server on this machine. The third link is dead."""

import csv
import os
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from draw import CLASSES, HERE, MEMES, emptied

os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled", "no_proxy": "127.0.0.1"}


def write(site, links):
    from img2dataset import download  # Its imports read the settings above.

    rows = [[f"{site}/{m.picture.name}", m.text, CLASSES[m.label]] for m in MEMES]
    rows.insert(2, [f"{site}/gone.jpg", "a dead link", CLASSES[0]])
    with links.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["url", "caption", "label"], *rows])
    folder = emptied("img2dataset")
    for form in ("files", "webdataset", "parquet"):
        download(
            str(links),
            input_format="csv",
            caption_col="caption",
            save_additional_columns=["label"],
            output_folder=str(folder / form),
            output_format=form,
            image_size=16,
            number_sample_per_shard=4,
            thread_count=1,
            enable_wandb=False,
        )


if __name__ == "__main__":
    handler = partial(SimpleHTTPRequestHandler, directory=HERE / "pictures")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        with tempfile.TemporaryDirectory() as scratch:
            write(f"http://127.0.0.1:{server.server_port}", Path(scratch, "links.csv"))
        server.shutdown()
