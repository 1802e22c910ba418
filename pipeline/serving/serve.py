"""`serve`: load a model, warm it up, and answer requests until a signal comes."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from unittest.mock import patch

from memefuse.pipeline.errors import InputError, as_input_errors, listing
from memefuse.pipeline.options import Options
from memefuse.pipeline.predicting.model import Model
from memefuse.pipeline.predicting.rank import Ranker
from memefuse.pipeline.predicting.trained import load_model
from memefuse.pipeline.serving.watching import WatchedMemes

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "MEMEFUSE_TOKEN"
LIBRARIES = ("fastapi", "prometheus_client", "python_multipart", "uvicorn")
GC_THRESHOLD = 2000  # As in recent Pythons.


@as_input_errors()
def serve(
    run: str | Path | None = None,
    *,
    known: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    policy: str | Path | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> None:
    """Score uploads over HTTP until SIGTERM or Ctrl-C, and then finish those that were accepted.

    It listens only once every model is warm. No upload is written to the disk or to the log.

    Args:
        run: A folder that `train` or `share` wrote. By default, the scores are those of `rank`.
        known: Judged memes, as a dataset or a folder of decision files. An answer names those that
            its upload is a copy of. They are read again whenever they change.
        host: The address to listen on. Any but the loopback needs a bearer token, in the
            environment variable MEMEFUSE_TOKEN.
        port: The port to listen on. With 0, a free one is chosen and logged.
        policy: As for `rank`. Only without `run`.
        options: The cache, which it reads, the recipe, the OCR engine and the device.
        **keywords: Those of `load_model` that choose the threshold and name your own code.

    Raises:
        InputError: If the address cannot be used or needs a token, or the model or the known memes
            cannot be loaded.
    """
    options, token = options or Options(), os.environ.get(TOKEN_VARIABLE, "").strip()
    if not all(map(find_spec, LIBRARIES)):
        raise InputError(
            f"serve needs the extra memefuse[serve]. Run: pip install {' '.join(LIBRARIES)}"
        )
    if options.uses_ray:
        raise InputError("a server is one process. For more, run several behind a proxy.")
    _listen(host, port, token).close()  # A wrong address shows before the models take their time.
    _forbid_core_dumps()
    model = _load(run, policy, options, keywords)
    with WatchedMemes(known, options) if known is not None else nullcontext() as judged:
        from memefuse.pipeline.serving.app import make_app

        model.warm_up()
        _run(make_app(model, judged, token), partial(_listen, host, port, token))


def _run(app: Any, listen: Callable[[], socket.socket]) -> None:
    import uvicorn

    # The access log would hold whatever a client puts in an address.
    (config := uvicorn.Config(app, log_config=None, access_log=False, ws="none")).load()
    # The command line collects seldom, to start sooner. Here that would let uploads pile up.
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    # A closing terminal stops it as gently as SIGTERM does, unless it runs under nohup.
    signals = [
        s for s in signal.Signals if s.name == "SIGHUP" and signal.getsignal(s) != signal.SIG_IGN
    ]
    signals += uvicorn.server.HANDLED_SIGNALS
    with listen() as listener, patch.object(uvicorn.server, "HANDLED_SIGNALS", signals):
        address, port = listener.getsockname()[:2]
        log.info("Ready at http://%s:%d", f"[{address}]" if ":" in address else address, port)
        uvicorn.Server(config).run([listener])


def _load(
    run: str | Path | None, policy: str | Path | None, options: Options, keywords: dict[str, Any]
) -> Model:
    if run is None:
        if given := [name for name, value in keywords.items() if value is not None]:
            raise InputError(f"--{given[0].replace('_', '-')} is for a trained run. Give RUN too.")
        return Ranker(policy, options, write_cache=False)
    if policy is not None:
        raise InputError("--policy is for `rank`, and a run has learned its own. Give only one.")
    model = load_model(run, **keywords, write_cache=False, options=options)
    if model.imports:
        raise InputError(
            f"{run} reads imported features, which no upload has: {listing(model.imports)}. "
            "Serve a run that was trained without them."
        )
    if description := model.describe_threshold():
        log.info("%s", description)
    return model


def _listen(host: str, port: int, token: str) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    try:
        # Of a name's addresses, IPv4's come first, since that is what most clients try.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not (token or ip_address(address[0]).is_loopback):
            raise InputError(
                f"--host {host}: other machines could call the server, so it needs a token. "
                f"Set {TOKEN_VARIABLE} to a long secret, which clients send as a bearer token."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error}. Give another --host or --port."
        ) from error
    # Or an answer's body would wait 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _forbid_core_dumps() -> None:
    """A decoder that crashes would leave its picture in one."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
