"""Lists a project's files in a source: an index (PEP 503 and 691) or a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from envbuild.downloads.downloader import Downloader, Forbidden, local_path
from envbuild.downloads.sources import Location, Source
from envbuild.errors import Refused
from envbuild.model.names import package_name
from envbuild.model.urls import Url
from envbuild.packages.index_pages import Entry, Link, Page
from envbuild.tasks import Once

_JSON = "application/vnd.pypi.simple.v1+json"


@dataclass(frozen=True)
class Release:
    """One file of one version. A source archive has no tags."""

    link: Link
    version: Version
    source: str
    tags: frozenset[Tag] = frozenset()
    build: tuple[()] | tuple[int, str] = ()


class Listing:
    """A project's files in one source. There may be 20,000, so a file is parsed only when its version is wanted."""

    def __init__(self, source: str, name: str, pages: list[Page], forbidden: Forbidden | None) -> None:
        self._source, self._name = source, name
        # An index answered 403. That is an error only if the project is found nowhere else.
        self.forbidden = forbidden
        self._files: dict[Version, list[tuple[Page, list[Entry]]]] = {}
        for page in pages:
            for text, entries in _by_version(page).items():
                with suppress(InvalidVersion):
                    self._files.setdefault(Version(text), []).append((page, entries))
        self.versions = list(self._files)

    def releases(self, version: Version, wanted: Callable[[str], bool] = bool) -> Iterator[Release]:
        """Of the files whose names are `wanted`."""
        for page, entries in self._files.get(version, ()):
            links = (page.link(entry) for entry in entries if wanted(entry.filename))
            yield from (release for link in links if link and (release := self._release(link)))

    def _release(self, link: Link) -> Release | None:
        try:
            if link.file.endswith(".whl"):
                project, version, build, tags = parse_wheel_filename(link.file)
                release = Release(link, version, self._source, tags, build)
            else:
                project, version = parse_sdist_filename(link.file)
                release = Release(link, version, self._source)
        except ValueError:
            return None
        return release if project == self._name else None


def _name_and_version(file: str) -> list[str]:
    """As written, and not checked."""
    if file.endswith(".whl"):
        return file.split("-", 2)[:2]
    return file.removesuffix(".tar.gz").removesuffix(".zip").rsplit("-", 1)


def _by_version(page: Page) -> dict[str, list[Entry]]:
    entries = defaultdict(list)
    for entry in page.entries:
        entries[_name_and_version(entry.filename)[-1]].append(entry)
    return entries


def _by_project(page: Page) -> dict[str, Page]:
    entries = defaultdict(list)
    for entry in page.entries:
        entries[package_name(_name_and_version(entry.filename)[0])].append(entry)
    return {name: replace(page, entries=its_own) for name, its_own in entries.items()}


class Index:
    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._once = Once()

    def listing(self, source: Source, name: str) -> Listing:
        def read() -> Listing:
            pages: list[Page] = []
            forbidden = None
            for location in source.locations:
                try:
                    pages += filter(None, self._pages(source, location, name))
                except Forbidden as error:
                    forbidden = error
            return Listing(source.name, name, pages, forbidden)

        return self._once.do((source, name), read)

    def releases(self, source: Source, name: str, wanted: Callable[[str], bool] = bool) -> list[Release]:
        listing = self.listing(source, name)
        if listing.forbidden and not listing.versions:
            raise listing.forbidden
        return [release for version in listing.versions for release in listing.releases(version, wanted)]

    def _pages(self, source: Source, location: Location, name: str) -> list[Page | None]:
        if folder := local_path(location.url):
            if location.required and not folder.exists():
                message = f"The folder of source '{source.name}', {folder}, does not exist."
                hint = f"Put the wheels there, or name another place with --source {source.name}=LOCATION."
                raise Refused("missing-source", message, hint)
            return [self._part_of(location, name, lambda: Page.from_path(folder)), _project_folder(folder / name)]
        self._downloader.login(source.name, location.url)
        if location.flat:
            return [self._part_of(location, name, lambda: self._fetch(location.url, required=location.required))]
        url = replace(location.url, address=f"{location.url.address.rstrip('/')}/{name}/")
        return [self._fetch(url, required=location.required)]

    def _part_of(self, location: Location, name: str, read: Callable[[], Page | None]) -> Page | None:
        """A location that lists every project's files is read once."""

        def split() -> dict[str, Page]:
            page = read()
            return _by_project(page) if page else {}

        return self._once.do(location, split).get(name)

    def _fetch(self, url: Url, *, required: bool) -> Page | None:
        response = self._downloader.page(url, f"{_JSON}, text/html;q=0.1", required=required)
        if response is None:
            return None
        if response.content_type.startswith(_JSON):
            return Page.from_json(url, response.address, response.content)
        return Page.from_html(url, response.address, response.content.decode(errors="replace"))


def _project_folder(folder: Path) -> Page | None:
    if not folder.exists():
        return None
    page = Page.from_path(folder / "index.html")
    return page if page.entries else Page.from_path(folder)
