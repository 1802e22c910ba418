"""The server under load, faults and signals."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from memefuse.pipeline.data.media import decoders
from memefuse.pipeline.serving import guard, scorer

from helpers import picture
from pictures import encode
from servers import free_port, is_listening, message, until

PICTURES = [encode(picture(600 + number)) for number in range(8)]


def hold(server, encoder, pictures):
    """The connections of some uploads, of which the first is being scored and the others wait."""
    encoder.may_run.clear()
    encoder.batches.value = encoder.memes.value = 0
    connections = [server.start_request(len(pictures[0]), pictures[0])]
    until(lambda: encoder.batches.value)
    connections += [server.start_request(len(data), data) for data in pictures[1:]]
    until(lambda: server.figure("open_requests") == len(pictures))
    server.client.get("/health")  # By now, their bodies have been read too.
    return connections


def finish(encoder, connections):
    encoder.may_run.set()
    return [(own.status, json.load(own)) for own in (each.getresponse() for each in connections)]


def test_it_listens_only_once_the_models_have_run(serve, encoder):
    encoder.may_run.clear()
    server = serve("looker", "--port", port := free_port(), wait=False)
    until(lambda: encoder.batches.value)
    assert not is_listening(port)
    encoder.may_run.set()
    assert server.ready().client.get("/health").json() == {"status": "ready"}
    server.score(PICTURES[0])
    assert server.log.rindex("loading") < server.log.index("Ready")


@pytest.mark.parametrize(("cores", "batches"), [(1, 2), (2, 3), (7, 2), (16, 2)])
def test_waiting_requests_are_batched_in_full_rounds(cores, batches, serve, encoder, monkeypatch):
    monkeypatch.setattr(scorer, "WORKERS", cores)
    server = serve()
    alone = [server.score(data)["proba"] for data in PICTURES]
    answers = finish(encoder, hold(server, encoder, PICTURES))
    assert (encoder.batches.value, encoder.memes.value) == (batches, len(PICTURES))
    assert [answer["proba"] for _, answer in answers] == pytest.approx(alone, abs=1e-5)


def test_a_full_queue_refuses_at_once_and_says_when_to_come_back(serve, encoder, monkeypatch):
    monkeypatch.setattr(guard, "MOST_OPEN", 3)
    server = serve()
    connections = hold(server, encoder, PICTURES[:3])
    refused = server.start_request(1000).getresponse()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
    assert server.client.get("/health").status_code == 200
    assert [status for status, _ in finish(encoder, connections)] == [200] * 3
    with ThreadPoolExecutor(3) as pool:  # As many clients as there are places are never refused.
        assert len([*pool.map(server.score, PICTURES * 8)]) == 64


def test_a_body_that_is_too_large_or_too_slow_is_refused(serve, monkeypatch):
    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 3)
    server = serve()
    slow = server.start_request(1000, b"a start")
    for path in ("/score", "/v1/moderations"):  # No byte of the body is sent.
        assert server.start_request(guard.LARGEST_BODY + 1, path=path).getresponse().status == 413
    assert "32 MB" in message(server.post(bytes(guard.LARGEST_BODY + 1)), 413)
    assert "32 MB" in message(server.post(bytes(guard.MB) for _ in range(33)), 413)
    assert slow.getresponse().status == 408
    assert server.figure("open_requests") == 0 and server.score(PICTURES[0])


def test_a_client_that_hangs_up_costs_the_others_nothing(serve, encoder):
    server = serve()
    running, waiting, staying = hold(server, encoder, PICTURES[:3])
    for connection in (running, waiting, server.start_request(1000, b"a start")):
        connection.close()
    until(lambda: server.figure("requests_total", path="/score", status="499") == 3)
    [(status, _)] = finish(encoder, [staying])
    assert (status, encoder.memes.value, server.figure("open_requests")) == (200, 2, 0)
    assert server.log.endswith(f"{server.port}\n")


@pytest.mark.decode_workers
@pytest.mark.skipif(not decoders.FORKS, reason="only a fork has the trap")
def test_a_picture_that_crashes_its_decoder_fails_alone(serve, encoder, monkeypatch):
    def trapped(data, *rest):
        return os.kill(os.getpid(), signal.SIGKILL) if data == PICTURES[2] else decode(data, *rest)

    decode = decoders.decode_image
    monkeypatch.setattr(decoders, "decode_image", trapped)
    server = serve()
    answers = finish(encoder, hold(server, encoder, [*PICTURES[:4], b"<html>"]))
    assert [status for status, _ in answers] == [200, 200, 422, 200, 422]
    assert "its decoder died twice" in answers[2][1]["error"]["message"]
    assert server.score(PICTURES[0])


def test_a_meme_that_makes_a_model_raise_fails_alone_and_unquoted(serve, encoder):
    def check(batch):
        if any(len(np.unique(pixels)) <= 3 for pixels in batch):
            raise ValueError("a library quotes " + "the meme")

    encoder.check = check
    server = serve()
    plain = encode(picture(0).point(lambda _: 9))
    answers = finish(encoder, hold(server, encoder, [*PICTURES[:2], plain, PICTURES[2]]))
    assert [status for status, _ in answers] == [200, 200, 500, 200]
    assert "ValueError" in server.log and "in check" in server.log
    assert "quotes the meme" not in server.log + str(answers)


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGINT, 0)]
)
def test_a_signal_finishes_what_was_accepted(stop, status, serve, encoder):
    server = serve()
    connections = hold(server, encoder, PICTURES[:3])
    connections.append(uploading := server.start_request(len(PICTURES[3]), PICTURES[3][:9]))
    until(lambda: server.figure("open_requests") == 4)
    os.kill(server.process.pid, stop)
    until(lambda: not is_listening(server.port))
    uploading.send(PICTURES[3][9:])
    assert [status for status, _ in finish(encoder, connections)] == [200] * 4
    server.process.join(30)
    assert (server.process.exitcode, server.log.endswith(f"{server.port}\n")) == (status, True)
