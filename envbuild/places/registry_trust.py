"""Trusts a registry's TLS certificate as Docker would, and finds the registries that are allowed to be insecure."""

import ipaddress
import json
import os
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests.utils
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPSConnection

from envbuild.engine.endpoint import config_folder
from envbuild.errors import BadInput
from envbuild.resources import ca_bundle
from envbuild.tasks import Once


class TlsAdapter(HTTPAdapter):
    """Makes requests use Docker's certificates for one registry. It reads them at its first connection."""

    def __init__(self, registry: str, *, is_insecure: bool, connections: int) -> None:
        self._registry = registry
        self._is_insecure = is_insecure
        self._contexts = Once()
        super().__init__(pool_maxsize=connections)

    def _must_verify(self, url: str) -> bool:
        """Only the registry itself can be insecure. A token service or a blob store on another host is verified."""
        is_registry = urlsplit(url).netloc == self._registry
        return not (self._is_insecure and is_registry)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        must_verify = self._must_verify(request.url)
        host, options = super().build_connection_pool_key_attributes(request, must_verify, cert)
        # The context is part of the pool's key, so connections are reused only if it is the same object each time.
        context = self._contexts.do(must_verify, lambda: _tls_context(self._registry, verify=must_verify))
        return host, {**options, "ssl_context": context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """requests calls this to put its own TLS settings on `conn`, a pool. Here the context has the settings."""
        if not self._must_verify(url) and conn.ConnectionCls is HTTPSConnection:
            conn.ConnectionCls = _InsecureConnection


class _InsecureConnection(HTTPSConnection):
    """A connection to a registry that the user has listed as insecure.

    urllib3 warns at every request on a connection that is not marked as verified. A filter for that warning would
    also hide it from the rest of the program.
    """

    def connect(self) -> None:
        super().connect()
        self.is_verified = True


def _docker_folders() -> list[Path]:
    """The configuration folders of the Docker daemon, of rootless Docker, and of Docker Desktop."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path("/etc/docker"), config_home / "docker", config_folder(os.environ)]


def _tls_context(registry: str, *, verify: bool) -> ssl.SSLContext:
    # From Python 3.13, the default context refuses a CA that has no key usage. Harbor's guide makes such a CA.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = verify
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    context.load_verify_locations(ca_bundle() or requests.utils.DEFAULT_CA_BUNDLE_PATH)
    for folder in _docker_folders():
        for path in sorted((folder / "certs.d" / registry).glob("*")):
            _load_certificate(context, path)
    return context


def _load_certificate(context: ssl.SSLContext, path: Path) -> None:
    try:
        if path.suffix == ".crt":
            context.load_verify_locations(path)
        elif path.suffix == ".cert":
            context.load_cert_chain(path, path.with_suffix(".key"))
    except OSError as error:
        hint = "A CA is a PEM file that ends in .crt. A client certificate is NAME.cert, with NAME.key beside it."
        raise BadInput("bad-certificate", f"Cannot use {path}: {error}.", hint) from None


def _hostname(registry: str) -> str:
    """The registry's name without its port."""
    return urlsplit(f"//{registry}").hostname or ""


def is_loopback(registry: str) -> bool:
    host = _hostname(registry)
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_listed_as_insecure(registry: str) -> bool:
    listed = os.environ.get("ENVBUILD_INSECURE_REGISTRIES", "").replace(",", " ").split()
    for folder in _docker_folders():
        # Most machines have no daemon.json, and a user may have no right to read it.
        with suppress(OSError, ValueError):
            settings = json.loads((folder / "daemon.json").read_bytes())
            listed += settings.get("insecure-registries") or []
    return any(_matches(entry, registry) for entry in listed)


def _matches(entry: str, registry: str) -> bool:
    """An entry is a registry's name, or a range of addresses such as 10.0.0.0/8."""
    name = entry.removeprefix("http://").removeprefix("https://").rstrip("/")
    if "/" not in name:
        return name == registry
    with suppress(OSError, ValueError):
        address = socket.gethostbyname(_hostname(registry))
        return ipaddress.ip_address(address) in ipaddress.ip_network(name, strict=False)
    return False
