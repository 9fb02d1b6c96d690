"""One request to a source."""

import os
import warnings
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests
import requests.adapters

from envbuild.downloads.sources import pip_settings, timeout_seconds
from envbuild.errors import BadInput
from envbuild.model.proxies import with_quoted_login
from envbuild.model.urls import Url
from envbuild.resources import ca_bundle


def _encoded(login: tuple[str, str]) -> tuple[bytes, bytes]:
    """requests would encode text as Latin-1, which has no Chinese."""
    return os.fsencode(login[0]), os.fsencode(login[1])


class _Adapter(requests.adapters.HTTPAdapter):
    def proxy_headers(self, proxy: str) -> dict[str, str]:
        login = Url.parse(proxy).login
        if not login:
            return {}
        return {"Proxy-Authorization": "Basic " + b64encode(b":".join(_encoded(login))).decode()}


def open_session(connections: int) -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(pool_maxsize=connections))
    return session


def get(session: requests.Session, url: Url, headers: Mapping[str, str]) -> requests.Response:
    return session.get(
        url.address,
        params=url.query,
        headers=headers,
        stream=True,
        auth=requests.auth.HTTPBasicAuth(*_encoded(url.login)) if url.login else None,
        verify=_verify(url),
        cert=_client_certificate(),
        proxies=_pips_proxies(url),
        timeout=timeout_seconds(),
    )


def _pips_proxies(url: Url) -> dict[str, str]:
    """pip's `proxy` wins over the variables. Without it, requests reads those."""
    proxy = pip_settings().get("proxy")
    if not proxy or requests.utils.should_bypass_proxies(url.address, None):
        return {}
    return dict.fromkeys(("http", "https"), with_quoted_login(proxy))


def _client_certificate() -> str | None:
    written = pip_settings().get("client-cert")
    if not written:
        return None
    path = os.path.expanduser(written)
    if not os.path.isfile(path):
        hint = "Name one PEM file that holds the certificate and its key."
        raise BadInput("bad-pip-settings", f"pip's client-cert, {written}, does not exist.", hint)
    return path


def _verify(url: Url) -> bool | str:
    settings, parts = pip_settings(), urlsplit(url.address)
    if {parts.netloc, parts.hostname} & set(settings.get("trusted-host", "").split()):
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        return False
    return settings.get("cert") or ca_bundle() or True
