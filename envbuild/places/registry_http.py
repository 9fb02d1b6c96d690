"""Sends HTTP requests to one repository of a registry as Docker does, with its logins and with retries."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from http import HTTPStatus
from http.cookiejar import DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter

from envbuild import tasks
from envbuild.errors import Unavailable
from envbuild.files import CHUNK
from envbuild.places import registry_errors, registry_login, registry_trust
from envbuild.places.registry_errors import Transient
from envbuild.progress import Progress
from envbuild.proxy_session import ProxySession
from envbuild.version import __version__

Result = TypeVar("Result")
Body = bytes | Iterable[bytes] | None

# All times are in seconds. These are the pauses before the second try of a request, the third, and so on.
PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
# Retrying ends this long after a request's first failure, whatever pause the registry asks for.
_RETRY_SECONDS = 60
_TIMEOUT = 15
_BRIEF_TIMEOUT = 3
# Before it answers an upload, a registry may hash and move a layer of many gigabytes.
_SLOWEST_BYTES_PER_SECOND = 5 << 20
_CONNECTIONS = 32


class RegistryHttp:
    def __init__(self, registry: str, path: str, progress: Progress) -> None:
        self.registry = registry
        self._path = path
        self._progress = progress
        # Set this before a push's first request. Quay refuses a pull-only token if the repository does not exist yet.
        self.will_write = False
        # Whether each request gets only one try, with a short timeout.
        self.is_brief = False
        self._who = f"The registry {registry}"
        self._host = "registry-1.docker.io" if registry == "docker.io" else registry
        self._authorization: str | None = None

        is_insecure = registry_trust.is_listed_as_insecure(registry)
        may_use_http = is_insecure or registry_trust.is_loopback(registry)
        # None means that the first request finds out.
        self._scheme = None if may_use_http else "https"
        self._choosing_scheme = threading.Lock()

        self._session = ProxySession()
        self._session.headers["User-Agent"] = f"envbuild/{__version__}"
        # Harbor sets a cookie, and then wants a CSRF token with every write that carries it.
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        tls_adapter = registry_trust.TlsAdapter(registry, is_insecure=is_insecure, connections=_CONNECTIONS)
        self._session.mount("https://", tls_adapter)
        self._session.mount("http://", HTTPAdapter(pool_maxsize=_CONNECTIONS))

    def close(self) -> None:
        self._session.close()

    @property
    def _timeout(self) -> float:
        return _BRIEF_TIMEOUT if self.is_brief else _TIMEOUT

    def retrying(self, attempt: Callable[[], Result]) -> Result:
        """Calls `attempt` again after each transient failure. It must be safe to repeat."""
        if self.is_brief:
            return attempt()
        backoff = _Backoff(self._progress)
        while True:
            try:
                return attempt()
            except Transient as error:
                backoff.wait_or_raise(error)

    def read(self, method: str, path: str, headers: dict[str, str] | None = None) -> requests.Response | None:
        """Sends a GET or HEAD request, with retries. Returns None for a 404."""
        return self.retrying(partial(self._read_once, method, path, headers or {}))

    def read_json(
        self, path: str, required_key: str, headers: dict[str, str] | None = None
    ) -> requests.Response | None:
        """Like `read`. It also tries again if the body is not a JSON object with `required_key`."""

        def attempt() -> requests.Response | None:
            response = self._read_once("GET", path, headers or {})
            if response:
                registry_errors.json_of(response, self._who, required_key)
            return response

        return self.retrying(attempt)

    def _read_once(
        self, method: str, path: str, headers: dict[str, str], *, stream: bool = False
    ) -> requests.Response | None:
        response = self._exchange(method, path, headers, stream=stream, timeout=self._timeout)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        registry_errors.check(response, self._who, self.registry)
        return response

    def write_once(
        self, method: str, path: str, *, content_type: str | None = None, data: Body = None, size: int = 0
    ) -> requests.Response:
        """Sends a write with no retry, because only the caller knows which earlier steps must be repeated too."""
        self.will_write = True
        headers = {"Content-Type": content_type} if content_type else {}
        timeout = self._timeout + size / _SLOWEST_BYTES_PER_SECOND
        response = self._exchange(method, path, headers, data=data, timeout=timeout)
        registry_errors.check_write(response, self._who, self.registry)
        return response

    def download(self, path: str, size: int) -> Iterator[bytes]:
        """Streams a blob. After a broken connection, the download resumes where it stopped."""
        received = 0
        backoff = _Backoff(self._progress)
        while received < size:
            try:
                for chunk in self._download_from(path, received):
                    tasks.stop_if_interrupted()
                    received += len(chunk)
                    # The download makes progress, so the next failure gets all of its retries.
                    backoff = _Backoff(self._progress)
                    yield chunk
                if received != size:
                    message = f"{self._who} gave {received} of the {size} bytes of {path}."
                    raise Unavailable("no-registry", message, "Check the registry's storage.")
            except Transient as error:
                backoff.wait_or_raise(error)

    def _download_from(self, path: str, start: int) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        response = self._read_once("GET", path, headers, stream=True)
        # `download` reports the missing bytes if the blob is gone, or if the registry cannot resume.
        if not response:
            return
        if start and response.status_code != HTTPStatus.PARTIAL_CONTENT:
            return
        try:
            with response:
                yield from response.iter_content(CHUNK)
        except requests.RequestException as error:
            raise registry_errors.unreachable(error, self.registry, self._timeout) from None

    def _exchange(self, method: str, path: str, headers: dict[str, str], **options: Any) -> requests.Response:
        # A slow answer is announced, except for the upload of a blob: that is always slow, and its caller shows it.
        is_blob_upload = not isinstance(options.get("data"), bytes | None)
        waiting = nullcontext() if is_blob_upload else self._progress.waiting(f"the registry {self.registry}")
        try:
            with waiting:
                return self._send_with_login(method, path, headers, options)
        except requests.RequestException as error:
            raise registry_errors.unreachable(error, self.registry, options["timeout"]) from None

    def _send_with_login(
        self, method: str, path: str, headers: dict[str, str], options: dict[str, Any]
    ) -> requests.Response:
        url = urljoin(f"{self._chosen_scheme()}://{self._host}/v2/{self._path}/", path)
        send = partial(self._session.request, method, url, headers=headers, auth=self._authorize, **options)
        response = send()
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            self._log_in(response.headers.get("WWW-Authenticate", ""))
            response = send()
        return response

    def _chosen_scheme(self) -> str:
        """HTTPS is tried first, even with a registry that is allowed to use plain HTTP."""
        with self._choosing_scheme:
            if not self._scheme:
                self._scheme = "https" if self._speaks_tls() else "http"
            return self._scheme

    def _speaks_tls(self) -> bool:
        try:
            self._session.get(f"https://{self._host}/v2/", timeout=self._timeout)
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE" in str(error):
                raise
            return False
        except requests.ConnectionError:
            # With no port in its name, the registry may listen on 80 alone.
            if ":" in self._host:
                raise
            return False
        return True

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # An upload may go to another host, which must not see the login.
        if self._authorization and urlsplit(request.url).netloc == self._host:
            request.headers["Authorization"] = self._authorization
        return request

    def _log_in(self, challenge: str) -> None:
        actions = "pull,push" if self.will_write else "pull"
        scope = f"repository:{self._path}:{actions}"
        self._authorization = registry_login.authorization(self.registry, challenge, scope, self._ask_token_service)

    def _ask_token_service(self, method: str, url: str, options: dict[str, Any]) -> dict[str, Any]:
        who = f"The token service of {self.registry}"
        response = self._session.request(method, url, timeout=self._timeout, **options)
        registry_errors.check(response, who, self.registry)
        return registry_errors.json_of(response, who)


class _Backoff:
    """The pauses between the tries of one request."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._pauses = list(PAUSES)
        self._deadline: float | None = None

    def wait_or_raise(self, error: Transient) -> None:
        """Sleeps until the next try, or raises the error if no try is left."""
        if error.is_given_up:
            raise error
        pause = self._next_pause(error)
        if pause is None:
            error.is_given_up = True
            if error.wait:
                error.message += f" It asks for a wait of {error.wait:.0f} s."
            raise error
        self._progress.say(f"{error.message} Waiting {pause:.2g} s to try again.")
        tasks.pause(pause)

    def _next_pause(self, error: Transient) -> float | None:
        if self._deadline is None:
            self._deadline = time.monotonic() + _RETRY_SECONDS
        if not self._pauses:
            return None
        pause = max(self._pauses.pop(0), error.wait)
        if time.monotonic() + pause > self._deadline:
            return None
        return pause
