"""Downloads pages and files, with retries. Files are checked and kept in the store."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from envbuild import files, request_errors, tasks
from envbuild.downloads.credentials import Credentials
from envbuild.downloads.http import SourceSession
from envbuild.downloads.ranges import PIECE_BYTES, RangeNotServed, RemoteFile
from envbuild.errors import Refused, Unavailable
from envbuild.home.store import Store
from envbuild.model.urls import Url
from envbuild.progress import Advance, Progress

Result = TypeVar("Result")

# How many downloads run at a time.
PARALLEL = 8
# The seconds to wait before each retry.
_PAUSES = (0.2, 1.0, 3.0)
_PROGRESS_BAR_FROM_BYTES = 4 << 20
_NO_COMPRESSION = {"Accept-Encoding": "identity"}
# Servers refuse a range request with any of these. A plain request then finds out whether the file is there.
_RANGE_REFUSALS = (400, 403, 404, 405, 416, 501)


class Forbidden(Unavailable):
    """A source answered 403. An index on S3 also gives that answer for a project that it does not have."""


@dataclass(frozen=True)
class FetchedPage:
    # The address after any redirect.
    address: str
    content_type: str
    content: bytes


def local_path(url: Url) -> Path | None:
    if not url.address.startswith("file:"):
        return None
    return Path(url2pathname(urlsplit(url.address).path))


def file_name(url: Url) -> str:
    return unquote(urlsplit(url.address).path.rpartition("/")[2])


def changed_file(name: str, origin: str, expected: str, found: str, authority: str = "the lock") -> Refused:
    """`authority` names what gave the expected hash."""
    return Refused(
        "hash-mismatch",
        f"{name} from {origin} has sha256:{found}, and {authority} says sha256:{expected}.",
        "The file was replaced or damaged. To accept it, run `envbuild lock --upgrade` and review the change.",
    )


@dataclass(frozen=True)
class ExpectedFile:
    """A file to download, with its hash and size if they are known."""

    url: Url
    sha256: str | None
    size: int | None
    # What gave the hash and the size, in the words of a message: "the lock".
    authority: str

    def verify(self, sha256: str, size: int) -> bool:
        """Raises on a mismatch. The result tells `Store.add` to keep the file."""
        if self.sha256 is not None and sha256 != self.sha256:
            raise changed_file(file_name(self.url), self.url.address, self.sha256, sha256, self.authority)
        if self.size is not None and size != self.size:
            message = f"{self.url} has {size} bytes, and {self.authority} says {self.size}."
            raise Refused("size-mismatch", message, "Check the source, then run `envbuild lock --upgrade`.")
        return True


class Downloader:
    def __init__(self, store: Store, progress: Progress, *, offline: bool) -> None:
        self.store = store
        self.offline = offline
        self._progress = progress
        self._credentials = Credentials()
        self._session = SourceSession(connections=4 * PARALLEL)

    def close(self) -> None:
        self._session.close()

    def login(self, source: str, url: Url) -> tuple[str, str] | None:
        """Finds the source's login, and uses it for later requests to that host."""
        return self._credentials.add_source(source, url)

    def page(self, url: Url, accept: str, *, required: bool) -> FetchedPage | None:
        """Returns None for a 404. If the page is not `required`, a 403 also means that it is not there."""
        not_there = (404,) if required else (403, 404)

        def attempt() -> FetchedPage | None:
            response = self._get(url, {"Accept": accept}, allowed_errors=not_there)
            with response, self._progress.waiting(f"the rest of {url}"):
                # `response.content` would read 10 kB at a time, and a page may have 20 MB.
                content = b"".join(response.iter_content(files.CHUNK))
            if not response.ok:
                return None
            return FetchedPage(response.url, response.headers.get("Content-Type", ""), content)

        return self._with_retries(url, attempt)

    def fetch(self, url: Url, sha256: str | None, size: int | None = None, authority: str = "the lock") -> str:
        """Puts the file in the store, and returns its hash."""
        if sha256 and self.store.is_intact(sha256):
            return sha256
        file = ExpectedFile(url, sha256, size, authority)
        if path := local_path(url):
            return self._copy_local(path, file)
        return self._with_retries(url, lambda: self._download(file))

    def open_remote(self, file: ExpectedFile) -> RemoteFile | str:
        """Opens a file for reading in pieces. If the server sends the whole file, stores it and returns its hash."""
        # Some servers accept only a range that has a start.
        last_piece = f"{max(file.size - PIECE_BYTES, 0)}-" if file.size else f"-{PIECE_BYTES}"

        def attempt() -> RemoteFile | str:
            with self._get_range(file.url, last_piece) as response:
                if response.status_code == 200:
                    return self._store_response(file, response)
                size = _size_of_whole_file(response)
                if size is not None:
                    if len(response.content) == size:
                        return self.store.add([response.content], file.verify)
                    return RemoteFile(size, response.content, partial(self._fetch_piece, file.url))
            return self._download(file)

        return self._with_retries(file.url, attempt)

    def _fetch_piece(self, url: Url, first: int, last: int) -> bytes:
        def attempt() -> bytes:
            with self._get_range(url, f"{first}-{last}") as response:
                if not response.headers.get("Content-Range", "").startswith(f"bytes {first}-{last}/"):
                    raise RangeNotServed
                return response.content

        return self._with_retries(url, attempt)

    def _copy_local(self, path: Path, file: ExpectedFile) -> str:
        if not path.is_file():
            raise Refused("missing-file", f"{path} does not exist.", "Put the file there, or correct the matrix.")
        sha256 = self.store.hash_file(path)
        if self.store.has(sha256):
            file.verify(sha256, path.stat().st_size)
            # `add_file` copies the file only if the store's copy is damaged.
            return self.store.add_file(path)
        return self.store.add(files.file_chunks(path), file.verify)

    def _download(self, file: ExpectedFile) -> str:
        with self._get(file.url, _NO_COMPRESSION, allowed_errors=(404,)) as response:
            if not response.ok:
                raise Refused("missing-file", f"{file.url} is not there (404).", "Check the source, or lock again.")
            return self._store_response(file, response)

    def _store_response(self, file: ExpectedFile, response: requests.Response) -> str:
        if file_name(file.url).endswith((".gz", ".tgz")):
            # Some servers report the file's own gzip as the transfer's encoding, and requests would then unpack it.
            response.raw.headers.discard("Content-Encoding")
        size = int(response.headers.get("Content-Length", 0))
        with self._showing_progress(file.url, size) as advance:
            return self.store.add(_counted_chunks(response, advance), file.verify)

    @contextmanager
    def _showing_progress(self, url: Url, size: int) -> Iterator[Advance]:
        if size >= _PROGRESS_BAR_FROM_BYTES:
            with self._progress.task(f"downloading {file_name(url)}", size) as advance:
                yield advance
        else:
            with self._progress.waiting(f"the rest of {url}"):
                yield lambda _: None

    def _get_range(self, url: Url, byte_range: str) -> requests.Response:
        headers = _NO_COMPRESSION | {"Range": f"bytes={byte_range}"}
        return self._get(url, headers, allowed_errors=_RANGE_REFUSALS)

    def _get(self, url: Url, headers: dict[str, str], *, allowed_errors: Collection[int]) -> requests.Response:
        """Raises for any error status that is not in `allowed_errors`."""
        if self.offline:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"{url} is needed, and is not in the store.", hint)
        with self._progress.waiting(url.address):
            response = self._session.open(self._credentials.with_secrets(url), headers)
        if response.status_code in allowed_errors:
            return response
        if response.status_code in (401, 403):
            hint = "Put credentials in ~/.netrc, or in ENVBUILD_SOURCE_<NAME>_USERNAME and _PASSWORD."
            error_class = Forbidden if response.status_code == 403 else Unavailable
            raise error_class("source-denied", f"{url} refused the request ({response.status_code}).", hint)
        response.raise_for_status()
        return response

    def _with_retries(self, url: Url, attempt: Callable[[], Result]) -> Result:
        pauses = list(_PAUSES)
        while True:
            try:
                return attempt()
            except requests.RequestException as error:
                # The error below is raised outside this block, so that it does not carry a URL with secrets.
                failure = f"{url}: {request_errors.reason(error, self._session.settings.timeout_seconds)}"
            if "CERTIFICATE_VERIFY_FAILED" in failure:
                hint = "Name your CA's file in SSL_CERT_FILE or pip's `cert`."
                raise Unavailable("no-network", f"Cannot fetch {failure}.", hint)
            if not pauses:
                hint = (
                    "Check the network, allow more time with PIP_TIMEOUT, or name a mirror with --source NAME=LOCATION."
                )
                raise Unavailable("no-network", f"Cannot fetch {failure}.", hint)
            self._progress.say(f"{failure}; trying again")
            tasks.pause(pauses.pop(0))


def _size_of_whole_file(response: requests.Response) -> int | None:
    """Returns None if the response is not a range of a file."""
    match = re.fullmatch(r"bytes \d+-\d+/(\d+)", response.headers.get("Content-Range", ""))
    return int(match[1]) if match else None


def _counted_chunks(response: requests.Response, advance: Advance) -> Iterator[bytes]:
    for chunk in response.iter_content(files.CHUNK):
        advance(len(chunk))
        yield chunk
