"""Sends requests to sources, with pip's settings for proxies, certificates and timeouts."""

import os
from base64 import b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3.connection import HTTPSConnection

from envbuild.downloads.pip_settings import PipSettings
from envbuild.model.proxies import quote_proxy_login
from envbuild.model.urls import Url
from envbuild.proxy_session import ProxySession
from envbuild.resources import ca_bundle


class SourceSession(ProxySession):
    def __init__(self, connections: int) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter(pool_maxsize=connections))

    @cached_property
    def settings(self) -> PipSettings:
        """pip.conf is read at the first request, so a damaged one does not stop a command that downloads nothing."""
        return PipSettings.read()

    def open(self, url: Url, headers: Mapping[str, str]) -> requests.Response:
        """Sends a GET request. The response's body is not read yet."""
        return self.get(
            url.address,
            params=url.query,
            headers=headers,
            stream=True,
            auth=HTTPBasicAuth(*_as_bytes(url.login)) if url.login else None,
            cert=self.settings.client_certificate,
            timeout=self.settings.timeout_seconds,
        )

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """requests calls this again for each redirect, so a `trusted-host` or `no_proxy` covers only its own host."""
        assert request.url
        options["verify"] = self._verify(request.url)
        # pip's `proxy` wins over the proxy variables. If it is not set, requests has read those variables.
        if self.settings.proxy:
            options["proxies"] = _proxies(request.url, self.settings.proxy)
        return super().send(request, **options)

    def _verify(self, address: str) -> bool | str:
        """What requests takes as `verify`: a file of CAs, True for its own CAs, or False for no check."""
        if self.settings.is_trusted_host(address):
            return False
        return self.settings.ca_file or ca_bundle() or True


def _proxies(address: str, proxy: str) -> dict[str, str]:
    if requests.utils.should_bypass_proxies(address, None):
        return {}
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    return dict.fromkeys(("http", "https"), quote_proxy_login(proxy))


class _Adapter(HTTPAdapter):
    def proxy_headers(self, proxy: str) -> dict[str, str]:
        login = Url.parse(proxy).login
        if not login:
            return {}
        token = b64encode(b":".join(_as_bytes(login))).decode()
        return {"Proxy-Authorization": f"Basic {token}"}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        # `conn` is a pool of connections. Requests that are verified never share a pool with those that are not.
        if verify is False and conn.ConnectionCls is HTTPSConnection:
            conn.ConnectionCls = _TrustedHostConnection


class _TrustedHostConnection(HTTPSConnection):
    """Keeps urllib3 from warning about a `trusted-host`. A warnings filter would do so for the whole process."""

    def connect(self) -> None:
        super().connect()
        self.is_verified = True


def _as_bytes(login: tuple[str, str]) -> tuple[bytes, bytes]:
    """requests would encode text as Latin-1, which has no Chinese characters."""
    user, password = login
    return os.fsencode(user), os.fsencode(password)
