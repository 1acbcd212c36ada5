"""A download that outlasts stalls and broken connections, and goes on after a kill."""

import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import requests
from tqdm import tqdm

from hotloop.inputs import InputError
from hotloop.vision.data.tensorflow.lock import in_turn

TIMEOUT_S = (5, 60)  # to connect, and between bytes
PAUSES_S = (1, 2, 4, 8, 15, 30, 60, 60, 120)  # before each try in a row that brings nothing new
TRIES_UNANSWERED = 2  # where the server has never answered, the network is down
REPORT_EVERY_S = 30
_BLOCK_BYTES = 2**14
_BUSY = 408, 429, 500, 502, 503, 504

log = logging.getLogger(__name__)


@contextmanager
def downloaded(
    url: str, folder: Path, stop: Event, **options: Any
) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """The last response, and all of the content. Until that is used, it is kept in `folder`."""
    download = _Download(url, folder / hashlib.sha256(url.encode()).hexdigest()[:32], stop, options)
    with in_turn(download.path.with_suffix(".lock"), f"fetching {url}"):  # sets may share a file
        response = download.finish()
        with download.path.open("rb") as file:
            yield response, iter(lambda: file.read(2**20), b"")
        download.discard()


class _Download:
    def __init__(self, url: str, path: Path, stop: Event, options: dict[str, Any]) -> None:
        self.path, self._version_path = path, path.with_suffix(".version")
        self._url, self._stop, self._options = url, stop, options
        self._answered = False

    @property
    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def finish(self) -> requests.Response:
        most, fruitless = self._size, 0
        while True:
            try:
                return self._try()
            except requests.RequestException as error:
                fruitless = 0 if self._size > most else fruitless + 1
                most = max(most, self._size)
                if fruitless >= (len(PAUSES_S) if self._answered else TRIES_UNANSWERED):
                    error.request = error.request or requests.Request(url=self._url)
                    raise
                if self._answered:
                    log.info("%s broke off at %s. Trying again.", self._url, _amount(self._size))
                if self._stop.wait(PAUSES_S[fruitless]):
                    raise

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)

    def _try(self) -> requests.Response:
        # A range counts the bytes as they are sent, so they must not be compressed on the way.
        headers = {"Accept-Encoding": "identity"}
        version = self._version_path.read_text() if self._version_path.exists() else ""
        if self._size and version:  # the server sends it all, if the file has changed
            headers |= {"Range": f"bytes={self._size}-", "If-Range": version}
        options = {"headers": headers, "stream": True, "timeout": TIMEOUT_S, **self._options}
        with requests.get(self._url, **options) as response:
            self._answered, status = True, response.status_code
            span = response.headers.get("Content-Range", "")
            if status == 416 and span == f"bytes */{self._size}":  # all of it had come
                return response
            if status == 200:
                self._begin(response)
            elif status in (206, 416) and not span.startswith(f"bytes {self._size}-"):
                self.discard()
                raise requests.RequestException("it sent another part than was asked for")
            elif status in _BUSY:
                response.raise_for_status()
            elif status != 206:
                raise InputError(f"cannot download {self._url}: HTTP {status} {response.reason}")
            self._receive(response)
            if status == 206 and not span.endswith((f"/{self._size}", "/*")):
                raise requests.RequestException("it sent only some of the rest")
        return response

    def _begin(self, response: requests.Response) -> None:
        self.discard()
        tag, headers = response.headers.get("ETag", "W/"), response.headers
        version = headers.get("Last-Modified") if tag.startswith("W/") else tag  # not a weak one
        if version and headers.get("Content-Encoding", "identity") == "identity":
            self._version_path.write_text(version)

    def _receive(self, response: requests.Response) -> None:
        """With a bar on a terminal, and otherwise a line now and then."""
        first, length = self._size, response.headers.get("Content-Length", "")
        total = first + int(length) if length.isdecimal() else None
        name, reported = self._url.rpartition("/")[2], time.monotonic()
        units: Any = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
        with (
            tqdm(desc=name, initial=first, total=total, **units) as bar,
            self.path.open("ab") as file,
        ):
            for block in response.iter_content(_BLOCK_BYTES):
                if self._stop.is_set():
                    raise InputError(f"the download of {name} was stopped")
                bar.update(file.write(block))
                if bar.disable and time.monotonic() - reported >= REPORT_EVERY_S:
                    reported = time.monotonic()
                    log.info("%s: %s of %s", name, _amount(file.tell()), _amount(total))


def _amount(size: int | None) -> str:
    return "an unknown size" if size is None else f"{size / 1e6:,.1f} MB"
