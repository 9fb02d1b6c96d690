"""Fetches pages and files, with retries, into the store."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
import requests.adapters

from envbuild import files
from envbuild.downloads.sources import login_for, pip_settings
from envbuild.errors import Refused, Unavailable, redact
from envbuild.home.store import Store
from envbuild.progress import Advance, Progress
from envbuild.resources import ca_bundle

Result = TypeVar("Result")
PARALLEL = 8
_PAUSES = (0.2, 1.0, 3.0)
_SHOWN_BYTES = 4 << 20


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _shared_parts(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one.split("/"), other.split("/")))))


def changed_file(name: str, origin: str, expected: str, found: str, authority: str = "the lock") -> Refused:
    return Refused(
        "hash-mismatch",
        f"{name} from {origin} has sha256:{found}, and {authority} says sha256:{expected}.",
        "The file was replaced or damaged. To accept it, run `envbuild lock --upgrade` and review the change.",
    )


class Downloader:
    def __init__(self, store: Store, progress: Progress, *, offline: bool) -> None:
        self.store, self.offline, self._progress = store, offline, progress
        self._logins: dict[str, tuple[str, str] | None] = {}
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=4 * PARALLEL))

    def login(self, source: str, url: str) -> tuple[str, str] | None:
        """Notes a source's credentials for its own host; files on other hosts never get them."""
        parts = urlsplit(url)
        written = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        login = self._logins[redact(url)] = written or login_for(source) or requests.utils.get_netrc_auth(url)
        return login

    def _login_at(self, url: str) -> tuple[str, str] | None:
        """Of several sources on one host, that of the one whose URL is most like this."""
        same_host = [known for known in list(self._logins) if urlsplit(known)[:2] == urlsplit(url)[:2]]
        return self._logins.get(max(same_host, key=lambda known: _shared_parts(known, url), default=""))

    def page(self, url: str, accept: str, *, required: bool) -> requests.Response | None:
        """None for 404; and unless it is `required`, for the 403 that indexes on S3 give in its place."""

        def attempt() -> requests.Response | None:
            response = self._get(url, {"Accept": accept}, stream=False, absent=(404,) if required else (403, 404))
            return response if response.ok else None

        return self._retrying(url, attempt)

    def fetch(self, url: str, sha256: str | None, size: int | None = None, authority: str = "the lock") -> str:
        """Keep the file in the store, and return its hash."""
        if sha256 and self.store.is_intact(sha256):
            return sha256

        def verified(found: str, count: int) -> bool:
            if sha256 not in (None, found):
                raise changed_file(file_name(url), url, sha256, found, authority)
            if size not in (None, count):
                message = f"{url} has {count} bytes, and {authority} says {size}."
                raise Refused("size-mismatch", message, "Check the source, then run `envbuild lock --upgrade`.")
            return True

        if path := local_path(url):
            if not path.is_file():
                raise Refused("missing-file", f"{path} does not exist.", "Put the file there, or correct the matrix.")
            if self.store.has(known := self.store.hash_file(path)) and verified(known, path.stat().st_size):
                return self.store.add_file(path)
            return self.store.add(files.file_chunks(path), verified)
        return self._retrying(url, lambda: self._download(url, verified))

    def _download(self, url: str, verified: Callable[[str, int], bool]) -> str:
        with self._get(url, {"Accept-Encoding": "identity"}, stream=True) as response:
            if not response.ok:
                raise Refused("missing-file", f"{url} is not there (404).", "Check the source, or lock again.")
            with self._shown(url, int(response.headers.get("Content-Length", 0))) as advance:

                def counted() -> Iterator[bytes]:
                    for chunk in response.iter_content(files.CHUNK):
                        advance(len(chunk))
                        yield chunk

                return self.store.add(counted(), verified)

    @contextmanager
    def _shown(self, url: str, size: int) -> Iterator[Advance]:
        with (self._progress if size >= _SHOWN_BYTES else Progress()).task(
            f"downloading {file_name(url)}", size
        ) as advance:
            yield advance

    def _get(
        self, url: str, headers: dict[str, str], *, stream: bool, absent: tuple[int, ...] = (404,)
    ) -> requests.Response:
        if self.offline:
            hint = "Run once without --offline, or import what `envbuild export --inputs` wrote."
            raise Unavailable("offline", f"{url} is needed, and is not in the store.", hint)
        parts = urlsplit(url := redact(url))
        settings = pip_settings()
        verify: bool | str = settings.get("cert") or ca_bundle() or True
        if {parts.netloc, parts.hostname} & set(settings.get("trusted-host", "").split()):
            warnings.filterwarnings("ignore", "Unverified HTTPS request")
            verify = False
        login = self._login_at(url)
        response = self._session.get(url, headers=headers, stream=stream, auth=login, verify=verify, timeout=(15, 120))
        if response.status_code in absent:
            return response
        if response.status_code in (401, 403):
            hint = "Put credentials in ~/.netrc, or in ENVBUILD_SOURCE_<NAME>_USERNAME and _PASSWORD."
            raise Unavailable("source-denied", f"{url} refused the request ({response.status_code}).", hint)
        response.raise_for_status()
        return response

    def _retrying(self, url: str, attempt: Callable[[], Result]) -> Result:
        pauses = iter(_PAUSES)
        while True:
            try:
                return attempt()
            except requests.RequestException as error:
                untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
                pause = None if untrusted else next(pauses, None)
                if pause is None:
                    hint = "Check the network, or name a mirror with --source NAME=LOCATION."
                    hint = "Name your CA's file in SSL_CERT_FILE or pip's `cert`." if untrusted else hint
                    raise Unavailable("no-network", f"Cannot fetch {url}: {error}", hint) from None
                time.sleep(pause)
