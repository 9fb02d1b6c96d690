"""Named sources of packages, and pip's own settings as the default one."""

import configparser
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from envbuild.errors import redact
from envbuild.model.cell import Spec
from envbuild.model.fields import is_url

_PYPI = "https://pypi.org/simple"


@dataclass(frozen=True)
class Place:
    url: str
    # A folder or page that lists every project's files, as pip's --find-links does.
    flat: bool = False
    required: bool = True


@dataclass(frozen=True)
class Source:
    name: str
    places: tuple[Place, ...]

    def __str__(self) -> str:
        return f"source '{self.name}' ({', '.join(redact(place.url) for place in self.places) or 'nowhere'})"


def source_for(spec: Spec, name: str) -> Source:
    location = spec.settings.sources.get(name)
    if location is None:
        return Source(name, _pip_places() if name == "default" else ())
    return Source(name, (Place(as_url(location, spec.folder)),))


def as_url(location: str, folder: Path) -> str:
    return location if is_url(location) else (folder / Path(location).expanduser()).resolve().as_uri()


def login_for(source: str) -> tuple[str, str] | None:
    prefix = "ENVBUILD_SOURCE_" + re.sub(r"\W", "_", source).upper()
    password = os.environ.get(f"{prefix}_PASSWORD")
    return (os.environ.get(f"{prefix}_USERNAME", "__token__"), password) if password else None


@cache
def pip_settings() -> dict[str, str]:
    """pip's files in its own order, then its variables."""
    named = os.environ.get("PIP_CONFIG_FILE")
    shared = [Path(folder, "pip/pip.conf") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    user = [] if named and Path(named).exists() else [Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf"]
    paths = [*shared, Path("/etc/pip.conf"), *user, Path(sys.prefix, "pip.conf"), *([Path(named)] if named else [])]
    parser = configparser.RawConfigParser(strict=False)
    parser.read([] if named == os.devnull else paths, encoding="utf-8-sig")
    settings = dict(item for part in ("global", "install") if parser.has_section(part) for item in parser.items(part))
    settings |= {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_") and value}
    return {name.lower().replace("_", "-"): value for name, value in settings.items()}


def _pip_places() -> tuple[Place, ...]:
    settings = pip_settings()
    flat = [Place(as_url(link, Path()), True, required=False) for link in settings.get("find-links", "").split()]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return tuple(flat)
    extra = [Place(as_url(index, Path()), required=False) for index in settings.get("extra-index-url", "").split()]
    return (*flat, *extra, Place(as_url(settings.get("index-url", _PYPI), Path())))
