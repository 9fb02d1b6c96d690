"""The Docker SDK's client, with a timeout on every call and with the engine's own TLS settings."""

from typing import Any
from urllib.parse import urlsplit

import docker
import requests

from envbuild.progress import Progress
from envbuild.proxy_session import ProxySession


class Api(docker.APIClient, ProxySession):
    """The option `timeout` is the number of seconds for which the engine may send nothing."""

    def __init__(self, endpoint: str, progress: Progress, **options: Any) -> None:
        self._endpoint = endpoint
        self._progress = progress
        super().__init__(**options)

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        # The SDK would let a pull wait for ever.
        options["timeout"] = self.timeout
        # Unless `verify` is passed with each request, requests lets REQUESTS_CA_BUNDLE replace the engine's CA.
        options["verify"] = self.verify
        call = f"{method} {urlsplit(url).path}"
        try:
            with self._progress.waiting(f"the engine at {self._endpoint} to answer {call}"):
                return super().request(method, url, *arguments, **options)
        except requests.Timeout:
            raise requests.Timeout(f"no answer to {call} within {self.timeout:g} s") from None


class TransferApi(Api):
    """The client for calls that move or unpack an image."""

    def _disable_socket_timeout(self, socket: object) -> None:
        """Keep the timeout, which the SDK switches off while it reads a saved image."""
