"""Fetches pages and files, with retries, into the store."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from envbuild import files, request_errors, tasks
from envbuild.downloads.http import HttpClient
from envbuild.downloads.ranges import PIECE, NoRanges, RemoteFile
from envbuild.downloads.sources import login_from_variables
from envbuild.errors import Refused, Unavailable
from envbuild.home.store import Store
from envbuild.model.urls import Url
from envbuild.progress import Advance, Progress

Result = TypeVar("Result")
# Takes the hash and the size of what arrived.
Verifier = Callable[[str, int], bool]
PARALLEL = 8
_PAUSES = (0.2, 1.0, 3.0)
_SHOWN_BYTES = 4 << 20
_AS_STORED = {"Accept-Encoding": "identity"}
# How servers turn down a range. A plain request then finds out whether the file is there.
_NO_RANGES = (400, 403, 404, 405, 416, 501)


class Forbidden(Unavailable):
    """A 403, which an index on S3 also gives for a project that it lacks."""


@dataclass(frozen=True)
class Fetched:
    # After any redirect.
    address: str
    content_type: str
    content: bytes


def local_path(url: Url) -> Path | None:
    return Path(url2pathname(urlsplit(url.address).path)) if url.address.startswith("file:") else None


def file_name(url: Url) -> str:
    return unquote(urlsplit(url.address).path.rpartition("/")[2])


def _shared_parts(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one.split("/"), other.split("/")))))


def changed_file(name: str, origin: str, expected: str, found: str, authority: str = "the lock") -> Refused:
    return Refused(
        "hash-mismatch",
        f"{name} from {origin} has sha256:{found}, and {authority} says sha256:{expected}.",
        "The file was replaced or damaged. To accept it, run `envbuild lock --upgrade` and review the change.",
    )


def _verifier(url: Url, sha256: str | None, size: int | None, authority: str) -> Verifier:
    def verified(found: str, count: int) -> bool:
        if sha256 not in (None, found):
            raise changed_file(file_name(url), url.address, sha256, found, authority)
        if size not in (None, count):
            message = f"{url} has {count} bytes, and {authority} says {size}."
            raise Refused("size-mismatch", message, "Check the source, then run `envbuild lock --upgrade`.")
        return True

    return verified


class Downloader:
    def __init__(self, store: Store, progress: Progress, *, offline: bool) -> None:
        self.store, self.offline, self._progress = store, offline, progress
        # By address, each with its secrets.
        self._sources: dict[str, Url] = {}
        self._http = HttpClient(connections=4 * PARALLEL)

    def login(self, source: str, url: Url) -> tuple[str, str] | None:
        """Notes a source's secrets for its own host; files on other hosts never get them."""
        login = url.login or login_from_variables(source) or requests.utils.get_netrc_auth(url.address)
        self._sources[url.address] = Url(url.address, login, url.query)
        return login

    def _with_secrets(self, url: Url) -> Url:
        """Its own, or else those of the source on its host whose address is most like it."""
        host = urlsplit(url.address)[:2]
        same_host = [known for known in list(self._sources) if urlsplit(known)[:2] == host]
        if not same_host:
            return url
        source = self._sources[max(same_host, key=lambda known: _shared_parts(known, url.address))]
        return Url(url.address, url.login or source.login, url.query or source.query)

    def page(self, url: Url, accept: str, *, required: bool) -> Fetched | None:
        """None for 404; and unless it is `required`, for the 403 that indexes on S3 give in its place."""

        def attempt() -> Fetched | None:
            response = self._get(url, {"Accept": accept}, absent=(404,) if required else (403, 404))
            with response, self._progress.waiting(f"the rest of {url}"):
                # requests would read it 10 kB at a time, and a page may have 20 MB.
                content = b"".join(response.iter_content(files.CHUNK))
            return Fetched(response.url, response.headers.get("Content-Type", ""), content) if response.ok else None

        return self._retrying(url, attempt)

    def fetch(self, url: Url, sha256: str | None, size: int | None = None, authority: str = "the lock") -> str:
        """Keep the file in the store, and return its hash."""
        if sha256 and self.store.is_intact(sha256):
            return sha256
        verified = _verifier(url, sha256, size, authority)
        if path := local_path(url):
            if not path.is_file():
                raise Refused("missing-file", f"{path} does not exist.", "Put the file there, or correct the matrix.")
            if self.store.has(known := self.store.hash_file(path)) and verified(known, path.stat().st_size):
                return self.store.add_file(path)
            return self.store.add(files.file_chunks(path), verified)
        return self._retrying(url, lambda: self._download(url, verified))

    def open(self, url: Url, sha256: str | None, size: int | None, authority: str) -> RemoteFile | str:
        """A file to read in pieces. If the server sends the whole instead, that is kept, and its hash is returned."""
        verified = _verifier(url, sha256, size, authority)
        # Some servers take only a range that has a start.
        tail = f"{max(size - PIECE, 0)}-" if size else f"-{PIECE}"

        def attempt() -> RemoteFile | str:
            with self._get(url, _AS_STORED | {"Range": f"bytes={tail}"}, absent=_NO_RANGES) as response:
                if response.status_code == 200:
                    return self._keep(url, response, verified)
                if found := re.fullmatch(r"bytes \d+-\d+/(\d+)", response.headers.get("Content-Range", "")):
                    total = int(found[1])
                    if len(response.content) == total:
                        return self.store.add([response.content], verified)
                    return RemoteFile(total, response.content, partial(self._piece, url))
            return self._download(url, verified)

        return self._retrying(url, attempt)

    def _piece(self, url: Url, first: int, last: int) -> bytes:
        def attempt() -> bytes:
            headers = _AS_STORED | {"Range": f"bytes={first}-{last}"}
            with self._get(url, headers, absent=_NO_RANGES) as response:
                if not response.headers.get("Content-Range", "").startswith(f"bytes {first}-{last}/"):
                    raise NoRanges
                return response.content

        return self._retrying(url, attempt)

    def _download(self, url: Url, verified: Verifier) -> str:
        with self._get(url, _AS_STORED) as response:
            if not response.ok:
                raise Refused("missing-file", f"{url} is not there (404).", "Check the source, or lock again.")
            return self._keep(url, response, verified)

    def _keep(self, url: Url, response: requests.Response, verified: Verifier) -> str:
        if file_name(url).endswith((".gz", ".tgz")):
            # Some servers name the file's own compression as that of the transfer, which requests would undo.
            response.raw.headers.discard("Content-Encoding")
        with self._shown(url, int(response.headers.get("Content-Length", 0))) as advance:

            def counted() -> Iterator[bytes]:
                for chunk in response.iter_content(files.CHUNK):
                    advance(len(chunk))
                    yield chunk

            return self.store.add(counted(), verified)

    @contextmanager
    def _shown(self, url: Url, size: int) -> Iterator[Advance]:
        if size >= _SHOWN_BYTES:
            with self._progress.task(f"downloading {file_name(url)}", size) as advance:
                yield advance
        else:
            with self._progress.waiting(f"the rest of {url}"):
                yield lambda _: None

    def _get(self, url: Url, headers: dict[str, str], absent: tuple[int, ...] = (404,)) -> requests.Response:
        if self.offline:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"{url} is needed, and is not in the store.", hint)
        with self._progress.waiting(url.address):
            response = self._http.get(self._with_secrets(url), headers)
        if response.status_code in absent:
            return response
        if response.status_code in (401, 403):
            hint = "Put credentials in ~/.netrc, or in ENVBUILD_SOURCE_<NAME>_USERNAME and _PASSWORD."
            kind = Forbidden if response.status_code == 403 else Unavailable
            raise kind("source-denied", f"{url} refused the request ({response.status_code}).", hint)
        response.raise_for_status()
        return response

    def _retrying(self, url: Url, attempt: Callable[[], Result]) -> Result:
        pauses = iter(_PAUSES)
        while True:
            try:
                return attempt()
            except requests.RequestException as error:
                trouble = f"{url}: {request_errors.reason(error, self._http.settings.timeout_seconds)}"
            if "CERTIFICATE_VERIFY_FAILED" in trouble:
                hint = "Name your CA's file in SSL_CERT_FILE or pip's `cert`."
                raise Unavailable("no-network", f"Cannot fetch {trouble}.", hint)
            pause = next(pauses, None)
            if pause is None:
                hint = (
                    "Check the network, allow more time with PIP_TIMEOUT, or name a mirror with --source NAME=LOCATION."
                )
                raise Unavailable("no-network", f"Cannot fetch {trouble}.", hint)
            self._progress.say(f"{trouble}; trying again")
            tasks.pause(pause)
