"""Requests to one repository of a registry, with the credentials and certificates that Docker would use."""

import base64
import ipaddress
import os
import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import docker.auth
import docker.errors
import requests
from requests.adapters import HTTPAdapter, Retry

from envbuild.engine.endpoint import config_folder
from envbuild.errors import Unavailable
from envbuild.files import CHUNK
from envbuild.resources import ca_bundle
from envbuild.tasks import stop_if_interrupted

# A registry on a file system answers 500 while another client is writing the same tag or blob.
_RETRY = Retry(3, backoff_factor=0.2, status_forcelist=(500, 502, 503, 504), other=0, raise_on_status=False)


# Before it answers an upload, a registry may hash and move a layer of many gigabytes.
_UPLOAD_SECONDS = 1800
_CONNECTIONS = 32

Body = bytes | Iterable[bytes] | None


class _TrustingAdapter(HTTPAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__(max_retries=_RETRY, pool_maxsize=_CONNECTIONS)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, True, cert)
        return host, {**options, "ssl_context": self._context}


@cache
def _tls_context(registry: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_bundle() or requests.certs.where())  # type: ignore[attr-defined]
    for folder in (Path("/etc/docker"), config_folder(os.environ)):
        for authority in (folder / "certs.d" / registry).glob("*.crt"):
            context.load_verify_locations(authority)
        for certificate in (folder / "certs.d" / registry).glob("*.cert"):
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


class RegistryHttp:
    def __init__(self, registry: str, path: str) -> None:
        self.registry = registry
        self._base = f"https://{'registry-1.docker.io' if registry == 'docker.io' else registry}/v2/{path}/"
        # For reading and for writing: a large upload must not be sent with a token that only pulls.
        self._authorizations: dict[bool, str | None] = {}
        self._session = requests.Session()
        self._session.mount("https://", _TrustingAdapter(_tls_context(registry)))
        self._session.mount("http://", HTTPAdapter(max_retries=_RETRY, pool_maxsize=_CONNECTIONS))

    def _may_use_http(self) -> bool:
        host = urlsplit(self._base).hostname or ""
        if host == "localhost" or self.registry in os.environ.get("ENVBUILD_INSECURE_REGISTRIES", "").split(","):
            return True
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def request(
        self, method: str, path: str, headers: dict[str, str] | None = None, data: Body = None, *, stream: bool = False
    ) -> requests.Response | None:
        """None for 404."""
        is_read = method in ("GET", "HEAD")
        send = partial(self._send, method, path, headers or {}, data, stream)
        try:
            response = send(self._authorizations.get(is_read))
            if response.status_code == 401:
                self._authorizations[is_read] = granted = self._answer(response.headers.get("WWW-Authenticate", ""))
                response = send(granted)
        except requests.RequestException as error:
            hint = (
                f"Check the network. A private CA goes in /etc/docker/certs.d/{self.registry}/ca.crt; "
                "a registry with no TLS goes in ENVBUILD_INSECURE_REGISTRIES."
            )
            raise Unavailable("no-registry", f"Cannot reach the registry {self.registry}: {error}", hint) from None
        if response.status_code in (401, 403):
            message = f"The registry {self.registry} refused the request ({response.status_code})."
            raise Unavailable("registry-denied", message, f"Run `docker login {self.registry}`, and check your rights.")
        if not response.ok and response.status_code != 404:
            message = f"The registry {self.registry} answered {response.status_code}: {response.text[:300].strip()}"
            raise Unavailable("registry-error", message, "Check the registry's log and its rules for tags.")
        return response if response.ok else None

    def download(self, path: str, size: int) -> Iterator[bytes]:
        received = 0
        response = self.request("GET", path, {"Accept-Encoding": "identity"}, stream=True)
        if response:
            with response, suppress(requests.RequestException):
                for chunk in response.iter_content(CHUNK):
                    stop_if_interrupted()
                    received += len(chunk)
                    yield chunk
        if received != size:
            message = f"The registry {self.registry} gave {received} of the {size} bytes of {path}."
            raise Unavailable("no-registry", message, "Check the network, and try again.")

    def _send(
        self, method: str, path: str, headers: dict[str, str], data: Body, stream: bool, authorization: str | None
    ) -> requests.Response:
        timeout = (60, _UPLOAD_SECONDS) if isinstance(data, Iterable) and not isinstance(data, bytes) else (10, 60)
        url = urljoin(self._base, path)
        # By this request's own URL, since another thread may fall back meanwhile.
        may_fall_back = url.startswith("https") and not urlsplit(path).scheme and self._may_use_http()

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization and urlsplit(url).netloc == urlsplit(self._base).netloc:
                request.headers["Authorization"] = authorization
            return request

        try:
            return self._session.request(
                method, url, headers=headers, data=data, auth=authorize, timeout=timeout, stream=stream
            )
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE" in str(error) or not may_fall_back:
                raise
        except requests.ConnectionError:
            if not may_fall_back:
                raise
        self._base = self._base.replace("https://", "http://", 1)
        return self._send(method, path, headers, data, stream, authorization)

    def _answer(self, challenge: str) -> str | None:
        try:
            login = docker.auth.load_config().resolve_authconfig(self.registry) or {}
        except docker.errors.DockerException as error:
            message = f"Docker's credential helper failed for {self.registry}: {error}"
            raise Unavailable(
                "registry-denied", message, "Repair it, or remove it from Docker's config.json."
            ) from None
        login = {key.lower(): value for key, value in login.items()}
        user = (login["username"], login.get("password", "")) if login.get("username") else None
        if not challenge.lower().startswith("bearer"):
            return user and f"Basic {base64.b64encode(':'.join(user).encode()).decode()}"
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = asked.pop("realm", "")
        if refresh := login.get("identitytoken"):
            form = asked | {"grant_type": "refresh_token", "refresh_token": refresh, "client_id": "envbuild"}
            response = self._session.post(realm, form, timeout=30)
        else:
            response = self._session.get(
                realm, params=asked | {"scope": asked.get("scope", "").split()}, auth=user, timeout=30
            )
        granted = response.json() if response.ok else {}
        return f"Bearer {granted.get('token') or granted.get('access_token')}" if granted else None
