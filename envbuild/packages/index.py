"""Lists a project's files in a source: an index (PEP 503 and 691) or a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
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
class ReleaseFile:
    """One wheel or source archive in a source."""

    link: Link
    version: Version
    source: str
    # Only a wheel has tags and a build number.
    tags: frozenset[Tag] = frozenset()
    build: tuple[()] | tuple[int, str] = ()

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)


class Listing:
    """A project's files in one source. There may be 20,000, so a file is parsed only when its version is asked for."""

    def __init__(self, source: str, name: str, pages: list[Page], forbidden: Forbidden | None) -> None:
        self._source = source
        self._name = name
        # Set if an index answered 403. That is an error only if the project is found nowhere else.
        self.forbidden = forbidden
        self._entries: dict[Version, list[tuple[Page, list[Entry]]]] = {}
        for page in pages:
            for version, entries in _group_by_version(page).items():
                with suppress(InvalidVersion):
                    self._entries.setdefault(Version(version), []).append((page, entries))
        self.versions = list(self._entries)

    def files(self, version: Version, name_filter: Callable[[str], bool] = bool) -> Iterator[ReleaseFile]:
        for page, entries in self._entries.get(version, ()):
            for entry in entries:
                if name_filter(entry.filename) and (file := self._parse(page, entry)):
                    yield file

    def _parse(self, page: Page, entry: Entry) -> ReleaseFile | None:
        """Returns None for a file that is not a wheel or a source archive of this project."""
        link = page.link(entry)
        if link is None:
            return None
        try:
            if link.file.endswith(".whl"):
                project, version, build, tags = parse_wheel_filename(link.file)
                file = ReleaseFile(link, version, self._source, tags, build)
            else:
                project, version = parse_sdist_filename(link.file)
                file = ReleaseFile(link, version, self._source)
        except ValueError:
            return None
        return file if project == self._name else None


class Index:
    """Reads each project's listing in each source at most once."""

    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._once = Once()

    def listing(self, source: Source, name: str) -> Listing:
        return self._once.do((source, name), lambda: self._read_listing(source, name))

    def links_to(self, source: Source, name: str, file_name: str) -> list[Link]:
        """Finds one file of a project. Several of the source's locations may have it."""
        listing = self.listing(source, name)
        if listing.forbidden and not listing.versions:
            raise listing.forbidden
        links = []
        for version in listing.versions:
            links += [file.link for file in listing.files(version, lambda listed: listed == file_name)]
        return links

    def _read_listing(self, source: Source, name: str) -> Listing:
        pages: list[Page] = []
        forbidden = None
        for location in source.locations:
            try:
                pages += filter(None, self._pages(source, location, name))
            except Forbidden as error:
                forbidden = error
        return Listing(source.name, name, pages, forbidden)

    def _pages(self, source: Source, location: Location, name: str) -> list[Page | None]:
        if folder := local_path(location.url):
            if location.required and not folder.exists():
                message = f"The folder of source '{source.name}', {folder}, does not exist."
                hint = f"Put the wheels there, or name another place with --source {source.name}=LOCATION."
                raise Refused("missing-source", message, hint)
            # A folder may hold the files directly, or have a subfolder for each project as an index does.
            direct_files = self._part_of_flat_page(location, name, lambda: Page.from_path(folder))
            return [direct_files, _project_folder(folder / name)]

        self._downloader.login(source.name, location.url)
        fetch = partial(self._fetch_page, required=location.required)
        if location.flat:
            return [self._part_of_flat_page(location, name, lambda: fetch(location.url))]
        project_url = replace(location.url, address=f"{location.url.address.rstrip('/')}/{name}/")
        return [fetch(project_url)]

    def _part_of_flat_page(self, location: Location, name: str, read: Callable[[], Page | None]) -> Page | None:
        """A flat page lists every project's files, so it is read once and then split by project."""

        def read_and_split() -> dict[str, Page]:
            page = read()
            return _split_by_project(page) if page else {}

        return self._once.do(location, read_and_split).get(name)

    def _fetch_page(self, url: Url, *, required: bool) -> Page | None:
        response = self._downloader.page(url, accept=f"{_JSON}, text/html;q=0.1", required=required)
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


def _guess_name_and_version(file: str) -> tuple[str, str]:
    """Splits a file's name quickly, and checks nothing. `Listing` parses the name properly later."""
    if file.endswith(".whl"):
        parts = file.split("-", 2)[:2]
    else:
        parts = file.removesuffix(".tar.gz").removesuffix(".zip").rsplit("-", 1)
    return parts[0], parts[-1]


def _group_by_version(page: Page) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in page.entries:
        _, version = _guess_name_and_version(entry.filename)
        groups[version].append(entry)
    return groups


def _split_by_project(page: Page) -> dict[str, Page]:
    groups = defaultdict(list)
    for entry in page.entries:
        name, _ = _guess_name_and_version(entry.filename)
        groups[package_name(name)].append(entry)
    return {name: replace(page, entries=entries) for name, entries in groups.items()}
