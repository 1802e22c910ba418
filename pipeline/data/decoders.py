"""Decoding in worker processes, so that a file which crashes or hangs a decoder fails alone."""

import atexit
import json
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress

from PIL import Image

from memefuse.pipeline.data import images
from memefuse.pipeline.data.images import ImageError

log = logging.getLogger(__name__)

MOST_SECONDS = 60.0  # The largest picture that is allowed takes a few.


class DecoderDied(ImageError):
    """The fault may be the machine's and not the picture's, so it is never cached."""


class _Worker:
    """It ends when its input closes, so that even a killed parent leaves none behind."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", images.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, which has work to save.
        )

    def decode(self, data: bytes, name: str, side: int | None) -> Image.Image | None:
        """None if it died."""
        asking, answers = self.process.stdin, self.process.stdout
        assert asking and answers
        watchdog = threading.Timer(MOST_SECONDS, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((data, name, side), asking)
            asking.flush()
            answer = json.loads(answers.readline())
            width, height = answer["size"]
            image = Image.frombytes("RGB", (width, height), answers.read(3 * width * height))
        except (OSError, ValueError):
            return None
        finally:
            watchdog.cancel()
        for warning in answer["warnings"]:
            log.warning("%s", warning)
        if answer["error"]:
            raise ImageError(answer["error"])
        return image

    def stop(self) -> int:
        self.process.kill()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()
        return self.process.wait()


# By process, since a fork must not share its parent's.
_idle: dict[int, list[_Worker]] = defaultdict(list)


def decode_apart(data: bytes, name: str, side: int | None = None) -> Image.Image:
    """What `decode_image` gives, shrunk to fit a square of `side` if that is given."""
    idle = _idle[os.getpid()]
    for attempt in range(2):
        try:
            worker = _Worker() if attempt else idle.pop()
        except IndexError:
            worker = _Worker()
        try:
            image = worker.decode(data, name, side)
        except ImageError:
            idle.append(worker)
            raise
        except BaseException:
            worker.stop()
            raise
        if image is not None:
            idle.append(worker)
            return image
        status = worker.stop()
        if not attempt:
            log.warning("a decode worker died on %s, and a new one tries it again", name)
    raise DecoderDied(
        f"its decoder died twice (status {status}): it crashed, ran out of memory, or took over "
        f"{MOST_SECONDS:.0f} seconds"
    )


@atexit.register
def _stop_all() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()
