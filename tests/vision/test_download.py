"""Downloads from a loopback server that stalls, breaks off and changes its file."""

import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import pytest
import requests

from hotloop.inputs import InputError
from hotloop.vision.data.tensorflow import download

CONTENT = np.random.default_rng(0).bytes(200_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, first = self.server, 0
        server.asked.append(self.headers["Range"])
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        if server.has_ranges and self.headers["If-Range"] == server.tag:
            first = int(self.headers["Range"][6:-1])
        self.send_response(206 if first else 200)
        if first:
            self.send_header("Content-Range", f"bytes {first}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("ETag", server.tag)
        self.send_header("Content-Length", str(len(CONTENT) - first))
        self.end_headers()
        self.wfile.write(server.content[first : first + 50_000 if fault else None])
        if fault == "stall":
            time.sleep(1)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "TIMEOUT_S", (5, 0.5))
    monkeypatch.setattr(download, "PAUSES_S", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(asked=[], faults=[], has_ranges=True, tag='"1"', content=CONTENT)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def fetch(*faults):
        server.faults[:] = faults
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        with download.downloaded(url, tmp_path, threading.Event()) as (_, blocks):
            return b"".join(blocks)

    return fetch


def test_it_goes_on_from_where_it_stalled_or_broke_off(fetch, server, tmp_path):
    assert fetch("stall", 503, "break", "break") == CONTENT
    firsts = [int(asked[6:-1]) for asked in server.asked[1:]]
    assert firsts == sorted(firsts) and firsts[0] > 40_000 and firsts[-1] > 140_000
    assert all(file.suffix == ".lock" for file in tmp_path.iterdir())


def test_a_server_without_ranges_sends_it_all_again(fetch, server):
    server.has_ranges = False
    assert fetch("break") == CONTENT
    with pytest.raises(requests.RequestException):
        fetch(*["break"] * 9)


@pytest.mark.parametrize("changed", [False, True])
def test_the_next_run_goes_on_unless_the_file_has_changed(fetch, server, changed):
    with pytest.raises(requests.RequestException):
        fetch("break", 503, 503, 503)
    if changed:
        server.tag, server.content = '"2"', CONTENT[::-1]
    assert fetch() == server.content
    assert server.asked[-1]


def test_it_needs_no_file_system_with_locks(fetch, monkeypatch, caplog):
    monkeypatch.setattr("filelock.FileLock.acquire", Mock(side_effect=NotImplementedError))
    assert fetch() == CONTENT
    assert "cannot be locked" in caplog.text


def test_a_missing_file_is_not_tried_again(fetch, server):
    with pytest.raises(InputError, match=r"set\.zip: HTTP 404"):
        fetch(404)
    assert len(server.asked) == 1


def test_a_log_shows_the_progress(fetch, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "hotloop")
    monkeypatch.setattr(download, "REPORT_EVERY_S", 0)
    fetch()
    assert "set.zip: 0.1 MB of 0.2 MB" in caplog.text
