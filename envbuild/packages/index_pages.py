"""Parses a list of files: an index page in JSON or HTML, or a local folder."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import quote, urldefrag, urljoin

import msgspec

from envbuild.downloads.downloader import file_name
from envbuild.errors import Unavailable
from envbuild.model.urls import Url


class Entry(msgspec.Struct, rename="kebab", gc=False):
    """One file as its page lists it, with the keys of PEP 691.

    The fields take any value, so that one odd entry does not make the whole page unreadable.
    """

    # The URL may be relative.
    url: str
    filename: Any = None
    hashes: Any = None
    size: Any = None
    requires_python: Any = None
    yanked: Any = None
    core_metadata: Any = None
    dist_info_metadata: Any = None


class _Project(msgspec.Struct):
    files: list[Entry]


@dataclass(frozen=True)
class Link:
    """An `Entry` that is ready for use: its URL is absolute, and its hashes are picked out."""

    url: Url
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    yanked_reason: str = ""
    # True if the index serves the wheel's metadata as a file of its own (PEP 658).
    has_metadata: bool = False
    metadata_sha256: str | None = None

    @property
    def file(self) -> str:
        return file_name(self.url)


@dataclass(frozen=True)
class Page:
    url: Url
    # The address that relative links start from. It differs from `url` after a redirect or a <base href>.
    base: str
    entries: list[Entry]

    @classmethod
    def from_json(cls, url: Url, base: str, data: bytes) -> "Page":
        with _reading(url):
            entries = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_Project).files
            for entry in entries:
                if not isinstance(entry.filename, str):
                    entry.filename = file_name(Url(entry.url))
        return cls(url, base, entries)

    @classmethod
    def from_html(cls, url: Url, base: str, text: str) -> "Page":
        parser = _LinkParser()
        with _reading(url):
            parser.feed(text)
            return cls(url, urljoin(base, parser.base or ""), parser.entries)

    @classmethod
    def from_path(cls, path: Path) -> "Page":
        """Reads a folder or an HTML file. A path that does not exist gives an empty page."""
        url = Url(path.as_uri())
        if path.is_file():
            return cls.from_html(url, url.address, path.read_text(encoding="utf-8", errors="replace"))
        names = sorted(file.name for file in path.glob("*.*"))
        entries = [Entry(url=quote(name, errors="surrogateescape"), filename=name) for name in names]
        return cls(url, f"{url}/", entries)

    def link(self, entry: Entry) -> Link | None:
        with _reading(self.url):
            address = urljoin(self.base, entry.url)
            is_remote_page = not self.url.address.startswith("file:")
            # A page from the network must not point at this machine's files.
            if is_remote_page and not address.startswith(("http://", "https://")):
                return None
            metadata = entry.core_metadata or entry.dist_info_metadata
            return Link(
                Url.parse(address),
                sha256=_sha256_in(entry.hashes),
                size=entry.size,
                requires_python=entry.requires_python,
                yanked=bool(entry.yanked),
                yanked_reason=entry.yanked if isinstance(entry.yanked, str) else "",
                has_metadata=bool(metadata),
                metadata_sha256=_sha256_in(metadata),
            )


def _sha256_in(hashes: object) -> str | None:
    if isinstance(hashes, dict) and hashes.get("sha256"):
        return str(hashes["sha256"]).lower()
    return None


@contextmanager
def _reading(url: Url) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, TypeError, AttributeError):
        hint = "Check the source, or try again later."
        raise Unavailable("bad-index", f"{url} is not an index page.", hint) from None


class _LinkParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base: str | None = None
        self.entries: list[Entry] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href")
        if href and tag == "base":
            self.base = self.base or href
        elif href and tag == "a":
            self.entries.append(_entry_of_anchor(href, attributes))


def _entry_of_anchor(href: str, attributes: dict[str, str | None]) -> Entry:
    url, fragment = urldefrag(href)
    entry = Entry(
        url=url,
        filename=file_name(Url(url)),
        hashes=_parse_hash(fragment),
        requires_python=attributes.get("data-requires-python"),
    )
    if "data-yanked" in attributes:
        # The attribute's value is the reason, and may be empty.
        entry.yanked = attributes["data-yanked"] or True
    metadata = attributes.get("data-core-metadata") or attributes.get("data-dist-info-metadata")
    if metadata and metadata != "false":
        entry.core_metadata = _parse_hash(metadata)
    return entry


def _parse_hash(text: str) -> dict[str, str]:
    """Turns `sha256=...` into the form that a JSON page has."""
    algorithm, _, value = text.partition("=")
    return {algorithm: value}
