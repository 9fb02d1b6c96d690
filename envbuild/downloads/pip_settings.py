"""Reads the user's pip.conf files and PIP_* variables, so that envbuild reaches the same indexes as their pip."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from envbuild.documents.text import read_text
from envbuild.errors import BadInput

_DEFAULT_INDEX = "https://pypi.org/simple"
_DEFAULT_TIMEOUT = "30"
# A list is split at white space, but not at a space inside a URL's password.
_LIST_ITEM = re.compile(r"\w+://[^\s/@:]*:(?:(?!://)[^@\n])*@\S*|\S+")


@dataclass(frozen=True)
class PipSettings:
    # By the name of pip's option, such as `index-url`. A value may hold a password.
    values: Mapping[str, str] = field(repr=False)

    @classmethod
    def read(cls) -> "PipSettings":
        """A variable wins over a file, as it does in pip."""
        settings = _settings_in_files()
        for name, value in os.environ.items():
            if name.startswith("PIP_") and value:
                settings[name.removeprefix("PIP_")] = value
        return cls({name.lower().replace("_", "-"): value for name, value in settings.items()})

    @property
    def uses_indexes(self) -> bool:
        return self.values.get("no-index", "").lower() not in ("1", "true", "yes", "on")

    @property
    def index_url(self) -> str:
        return self.values.get("index-url", _DEFAULT_INDEX)

    @property
    def extra_index_urls(self) -> list[str]:
        return _LIST_ITEM.findall(self.values.get("extra-index-url", ""))

    @property
    def find_links(self) -> list[str]:
        return _LIST_ITEM.findall(self.values.get("find-links", ""))

    @property
    def proxy(self) -> str | None:
        return self.values.get("proxy")

    @property
    def ca_file(self) -> str | None:
        return self.values.get("cert")

    @property
    def client_certificate(self) -> str | None:
        setting = self.values.get("client-cert")
        if not setting:
            return None
        path = os.path.expanduser(setting)
        if not os.path.isfile(path):
            hint = "Name one PEM file that holds the certificate and its key."
            raise BadInput("bad-pip-settings", f"pip's client-cert, {setting}, does not exist.", hint)
        return path

    @property
    def timeout_seconds(self) -> float:
        """How long a source may be silent."""
        setting = self.values.get("timeout") or self.values.get("default-timeout") or _DEFAULT_TIMEOUT
        if not re.fullmatch(r"\d{1,6}(\.\d*)?", setting) or float(setting) == 0:
            hint = "Set PIP_TIMEOUT, or `timeout` in pip's settings, to a number above 0."
            raise BadInput("bad-pip-settings", f"pip's timeout, {setting!r}, is not a number of seconds.", hint)
        return float(setting)

    def is_trusted_host(self, address: str) -> bool:
        """`trusted-host` may list a host with its port or without it."""
        trusted = self.values.get("trusted-host", "").lower().split()
        parts = urlsplit(address.lower())
        return parts.netloc in trusted or parts.hostname in trusted


def _settings_in_files() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _config_files():
        if os.access(path, os.R_OK) and path.is_file():
            _read_config_file(parser, path)
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            settings.update(parser.items(section))
    return settings


def _config_files() -> list[Path]:
    """pip's files in pip's order: a later file wins."""
    chosen_file = os.environ.get("PIP_CONFIG_FILE")
    if chosen_file == os.devnull:
        return []

    system_folders = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    paths = [Path(folder, "pip/pip.conf") for folder in system_folders]
    paths.append(Path("/etc/pip.conf"))
    # A file that PIP_CONFIG_FILE names takes the place of the user's own files.
    if not chosen_file or not Path(chosen_file).exists():
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        paths += [Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf"]
    paths.append(Path(sys.prefix, "pip.conf"))
    if chosen_file:
        paths.append(Path(chosen_file))
    return paths


def _read_config_file(parser: configparser.RawConfigParser, path: Path) -> None:
    try:
        parser.read_string(read_text(path))
    except configparser.Error:
        # The parser's own message quotes the line, which may hold a password.
        hint = "Begin the file with [global], and write each setting as NAME = VALUE."
        raise BadInput("bad-pip-settings", f"pip's settings in {path} cannot be read.", hint) from None
