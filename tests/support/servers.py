"""`memefuse serve` in a process of its own, on a free port of the loopback."""

import base64
import http.client
import logging
import re
import signal
import socket
import sys
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from shortcuts import fork_command


def until(find, seconds=60):
    """The first true value that `find` gives."""
    end = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.01)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def image_part(data):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def message(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


class Server:
    """It is a fork, and so has the test's patches."""

    def __init__(self, log, *arguments):
        def prepare():
            logging.root.handlers.clear()  # pytest's would hide what libraries log.
            signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
            sys.stdout = sys.stderr = log.open("a", buffering=1)

        log.touch()
        self._log, self.client = log, httpx.Client(timeout=60, trust_env=False)
        self.process = fork_command("serve", "--port", 0, *arguments, prepare=prepare)

    def ready(self):
        until(lambda: "Ready" in self.log or not self.process.is_alive())
        found = re.search(r"Ready at (http://\S+:(\d+))\n", self.log)
        assert found, self.log
        self.client.base_url = self.url = found[1]
        self.port = int(found[2])
        return self

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.join()

    @property
    def log(self):
        return self._log.read_text()

    def post(self, picture=None, explain=None, **texts):
        files = {name: (None, text) for name, text in texts.items()}
        files |= {} if picture is None else {"image": ("holiday.png", picture)}
        body = {"files": files} if texts else {"content": picture}
        return self.client.post("/score", params=explain and {"explain": True}, **body)

    def score(self, *arguments, **keywords):
        response = self.post(*arguments, **keywords)
        assert response.status_code == 200, response.text
        return response.json()

    def moderate(self, given):
        return self.client.post("/v1/moderations", json={"input": given})

    def figure(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"memefuse_{name}", labels))

    def start_request(self, length, body=b"", path="/score"):
        """A connection that has promised a body of this length, and has sent `body`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.putrequest("POST", path)
        connection.putheader("Content-Length", length)
        connection.endheaders(body)
        return connection
