"""Joining a Ray cluster, or starting one that only this machine can reach."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

from memefuse.pipeline.errors import InputError

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5
LOOPBACK = "127.0.0.1"
# Ray reads this once, on import. Without it, a cluster listens on the machine's network address.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# One token for the whole process, since Ray remembers the first that it reads.
PRIVATE = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def connected(address: str | None) -> Iterator[dict[str, str]]:
    """Connect to Ray, and yield environment variables for its workers.

    A connection that the caller already has is left as it is.
    """
    if not find_spec("ray"):
        raise InputError("--workers and --ray need memefuse[ray]. Run: pip install 'ray>=2.50'")
    with ExitStack() as stack:
        if address is None:
            stack.enter_context(patch.dict(os.environ, {**PRIVATE, **os.environ, **ON_LOOPBACK}))
        import ray

        if ray.is_initialized():
            yield {}
            return
        variables = {} if address else {"HOME": str(Path.home())}
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="memefuse-"))
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints notices of lost workers.
        stack.callback(ray.shutdown)
        handler = signal.getsignal(signal.SIGTERM)
        if address:
            _join(address)
        else:
            log.info("starting Ray on this machine")
            with patch.dict(os.environ, local_only_environment(Path(home))):
                ray.init(
                    "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _node_ip_address=LOOPBACK,
                )
        if callable(handler) and handler is not signal.getsignal(signal.SIGTERM):
            signal.signal(signal.SIGTERM, handler)  # Ray has put its own in place of the program's.
        yield variables


def local_only_environment(home: Path) -> dict[str, str]:
    """Environment variables that stop a local head node from contacting other hosts."""
    # Even with usage reporting off, Ray queries the cloud providers' metadata addresses, unless its
    # home folder holds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    user_packages = site.getuserbase()
    return {"RAY_USAGE_STATS_ENABLED": "0", "HOME": str(home), "PYTHONUSERBASE": user_packages}


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Check the address first: Ray would retry for minutes.
            place = urlsplit(address if "//" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((place.hostname, place.port), ANSWER_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"--ray {address}: cannot join the cluster ({str(error).rstrip('.')}). "
            "Give the address that `ray start --head` printed."
        ) from error
