"""Cheaper ways to do what most tests need, and few are about."""

import multiprocessing
import pickle

from memefuse.pipeline.cli import main
from memefuse.pipeline.data.media import decoders


class InlineWorker:
    """A decode worker that needs no process. Forking one with torch in it takes 0.1 seconds."""

    status = None

    def ask(self, job, pictures):
        # What could not pass through a worker's pipes must still fail.
        job, pictures = pickle.loads(pickle.dumps((job, pictures)))
        return pickle.loads(pickle.dumps([decoders._attempt(job, each) for each in pictures]))

    def stop(self):
        self.status = 0


def save_blank(figure, file, format, **options):
    """In place of `Figure.savefig`."""
    file.write("<svg></svg>" if format == "svg" else b"")


def fork_command(*arguments, prepare=lambda: None):
    """Start a command in a fork, which has torch already. `prepare` runs there first."""

    def run():
        prepare()
        main([*map(str, arguments)])

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    return process
