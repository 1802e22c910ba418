"""The server's latency, throughput and memory: `make bench NAME=serve DATA=path/to/harmeme`.

The parts `lone` and `load` serve a shared MLP on `image,text`, and upload bare pictures. The parts
`known` and `memory` serve a tiny encoder with random weights, so that all else shows.
"""

import argparse
import csv
import io
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import httpx
import numpy as np
from edits import EDITS, words
from made_up import add_fillers, make_dataset, tiny_recipe
from timing import MEMEFUSE, timed

from memefuse.pipeline import Meme, Options, load_model, predict, read_dataset, share, train
from memefuse.pipeline.data.media.loader import decode_image
from memefuse.pipeline.matching.sketches import Sketches

CLIENTS = (1, 4, 16, 64)
LONE = 100
KNOWN_UPLOADS = 220
READINGS = 10  # Of the memory.


class Server(NamedTuple):
    client: httpx.Client

    def score(self, picture: bytes, **texts: str) -> Any:
        body: Any = {"files": {"image": picture}, "data": texts} if texts else {"content": picture}
        return self.client.post("/score", **body).raise_for_status().json()

    def figure(self, name: str) -> float:
        return float(re.findall(rf"(?m)^{name} (\S+)", self.client.get("/metrics").text)[0])

    @property
    def gigabytes(self) -> float:
        return self.figure("process_resident_memory_bytes") / 1e9


@contextmanager
def serving(*arguments: object) -> Iterator[Server]:
    command = [str(each) for each in (MEMEFUSE, "serve", *arguments, "--port", 0)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        address = next(line.split()[-1] for line in process.stderr if line.startswith("Ready"))
        ThreadPoolExecutor(1).submit(process.stderr.read)  # Or a full pipe would stop it.
        try:
            limits = httpx.Limits(keepalive_expiry=2)
            with httpx.Client(base_url=address, timeout=600, limits=limits) as client:
                yield Server(client)
        finally:
            process.terminate()


def picture_of(meme: Meme) -> bytes:
    assert meme.image
    return meme.image.read_bytes()


def milliseconds(seconds: Sequence[float]) -> str:
    mean, (median, tail) = 1000 * np.mean(seconds), 1000 * np.quantile(seconds, [0.5, 0.99])
    return f"median {median:.1f} ms, mean {mean:.1f} ms, 99th percentile {tail:.1f} ms"


def lone(run: Path, memes: Sequence[Meme], scratch: Path) -> None:
    model = load_model(run, options=Options(cache=scratch / "empty"))
    model.warm_up()
    pairs = []
    with serving(run, "--cache", scratch / "empty") as server:
        for number, picture in enumerate(map(picture_of, memes[:LONE])):
            calls: Any = [(server.score, picture), (model.score, [picture])]
            order = 1 if number % 2 else -1
            pairs.append([timed(*call)[0] for call in calls[::order]][::order])
        outside = sum(served for served, _ in pairs) - server.figure("memefuse_batch_seconds_sum")
    print("Model.score:", milliseconds([direct for _, direct in pairs]))
    print("A request takes more by:", milliseconds([served - direct for served, direct in pairs]))
    print(f"Of a request, {1000 * outside / len(pairs):.1f} ms lie outside the server's own call")


def load(run: Path, memes: Sequence[Meme], scratch: Path, loads: Sequence[int]) -> None:
    expected: list[Any] = []
    model = load_model(run, write_cache=True, options=Options(cache=scratch / "written"))
    model.warm_up()
    start, paths = time.perf_counter(), [str(meme.image) for meme in memes]
    predict(model, paths, out=scratch / "scores.csv", each=lambda own: expected.append(own.proba))
    rate = len(memes) / (time.perf_counter() - start)
    print(f"predict, once warm: {rate:.2f} memes a second", flush=True)
    with serving(run, "--cache", scratch / "empty") as server:
        for clients in loads:
            with ThreadPoolExecutor(clients) as pool:
                start = time.perf_counter()
                answers = [*pool.map(lambda meme: timed(server.score, picture_of(meme)), memes)]
            seconds = time.perf_counter() - start
            gaps = np.abs([own["proba"] for _, own in answers] - np.array(expected))
            print(
                f"{clients:3} clients: {len(memes) / seconds:.2f} a second, or "
                f"{len(memes) / seconds / rate:.0%}; {milliseconds([s for s, _ in answers])}; "
                f"scores differ by at most {gaps.max():.1e}; {server.gigabytes:.2f} GB",
                flush=True,
            )


def write_known(
    folder: Path, memes: Sequence[Meme], total: int, others: Sketches, cache: Path
) -> None:
    """A dataset of these memes, and of fillers that are made of the `others`."""
    folder.mkdir()
    add_fillers(folder, total - len(memes), others, cache)
    for number, meme in enumerate(memes):
        (folder / f"{number}.png").write_bytes(picture_of(meme))
    rows = [[path.name, number % 2] for number, path in enumerate(folder.iterdir())]
    with (folder / "known.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "label"], *rows])
    time.sleep(2)  # Younger files' digests are not remembered.


def known(run: Path, memes: Sequence[Meme], scratch: Path, total: int) -> None:
    random, cache, folder = Random(0), scratch / "sketches", scratch / "known"
    judged, others, unseen = (memes[part::3] for part in range(3))
    write_known(folder, judged, total, Sketches(others, Options(cache=cache)), cache)
    uploads = {"other pictures": [*map(picture_of, unseen[:KNOWN_UPLOADS])], "edited copies": []}
    for meme, edit in zip(judged[:KNOWN_UPLOADS], cycle(EDITS.values())):
        edit(decode_image(picture_of(meme), None), random).save(file := io.BytesIO(), "JPEG")
        uploads["edited copies"].append(file.getvalue())
    start = time.perf_counter()
    with serving(run, "--known", folder, "--cache", cache) as server:
        print(f"Ready after {time.perf_counter() - start:.0f} s, with {server.gigabytes:.2f} GB")
        with serving(run, "--cache", cache) as plain:
            for name, pictures in uploads.items():
                pairs = [(timed(server.score, own), timed(plain.score, own)) for own in pictures]
                added = milliseconds([a - b for (a, _), (b, _) in pairs])
                found = sum(bool(answer["copy_of"]) for (_, answer), _ in pairs)
                print(f"--known adds to {name}: {added}; {found} of {len(pairs)} are named")
        (folder / "new.png").write_bytes(picture_of(unseen[-1]))
        with (folder / "known.csv").open("a") as manifest:
            manifest.write("new.png,1\n")
        start, waits = time.perf_counter(), list[float]()
        while server.figure("memefuse_known_memes") == total:
            waits.append(timed(server.score, picture_of(unseen[len(waits) % len(unseen)]))[0])
            time.sleep(0.5)
        print(f"A new row counts after {time.perf_counter() - start:.0f} s")
        print(f"A request meanwhile: {milliseconds(waits)}")


def memory(run: Path, memes: Sequence[Meme], scratch: Path, requests: int) -> None:
    def upload(number: int) -> None:
        """Bytes after a picture's end make it a new file, and one upload in fifty is broken."""
        picture = picture_of(memes[number % len(memes)]) + number.to_bytes(4)
        text = f"{words(Random(number), 3, 12)} {number}"
        if number % 50:
            server.score(picture, text=text, post=text[::-1])
        else:
            assert server.client.post("/score", files={"image": picture[:99]}).status_code == 422

    (folder := scratch / "judged").mkdir()
    for number, meme in enumerate(memes[::3]):
        (folder / f"{number}.png").write_bytes(picture_of(meme))
    flags = "--known", folder, "--cache", scratch / "sketches"
    with serving(run, *flags) as server, ThreadPoolExecutor(16) as pool:
        for part in np.array_split(np.arange(requests), READINGS):
            list(pool.map(upload, part.tolist()))
            print(f"After {part[-1] + 1:6,} requests: {server.gigabytes:.3f} GB", flush=True)


def main() -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does, ahead of torch.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset whose pictures are files")
    parser.add_argument("--parts", nargs="+", default=["lone", "load", "known", "memory"])
    parser.add_argument("--memes", type=int, default=500, help="to upload at each load")
    parser.add_argument("--clients", type=int, nargs="+", default=CLIENTS)
    parser.add_argument("--known", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=20_000, help="for the memory")
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    memes = Random(0).sample(dataset.memes, len(dataset.memes))
    with tempfile.TemporaryDirectory() as name:
        scratch, parts = Path(name), {*arguments.parts}
        if parts & {"lone", "load"}:
            trained = train(dataset, "mlp", ["image", "text"], out=scratch / "run")
            share(trained.folder, out=(run := scratch / "shared"))
        if "lone" in parts:
            lone(run, memes, scratch)
        if "load" in parts:
            load(run, memes[: arguments.memes], scratch, arguments.clients)
        if parts & {"known", "memory"}:
            options = Options(cache=scratch / "c", recipe=tiny_recipe(scratch, ("image", "text")))
            small = read_dataset(make_dataset(scratch / "memes", 200))
        if "known" in parts:
            run = train(small, "linear", ["image"], out=scratch / "a", options=options).folder
            known(run, memes, scratch, arguments.known)
        if "memory" in parts:
            run = train(small, "linear", out=scratch / "b", options=options).folder
            memory(run, memes, scratch, arguments.requests)


if __name__ == "__main__":
    main()
