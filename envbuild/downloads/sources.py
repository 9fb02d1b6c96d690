"""Finds the indexes and folders that a source's name stands for."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.downloads.pip_settings import PipSettings
from envbuild.model.cell import Spec
from envbuild.model.fields import is_url
from envbuild.model.urls import Url


@dataclass(frozen=True)
class Location:
    """One index, page or folder that lists files."""

    url: Url
    # True for one folder or page with every project's files, as pip's --find-links takes.
    flat: bool = False
    # False for an extra index or --find-links: a missing folder or a 403 there is not an error.
    required: bool = True


@dataclass(frozen=True)
class Source:
    name: str
    locations: tuple[Location, ...]

    def __str__(self) -> str:
        addresses = ", ".join(location.url.address for location in self.locations)
        return f"source '{self.name}' ({addresses or 'nowhere'})"


def source_for(spec: Spec, name: str) -> Source:
    """`name` is a key of `sources`, or a requirements file with index options. `default` falls back on pip's."""
    if options := spec.file_options.get(name):
        return Source(name, _locations(options.find_links, options.extra_indexes, options.index))
    if name in spec.settings.sources:
        return Source(name, (Location(source_url(spec, name)),))
    if name == "default":
        return Source(name, _pip_locations())
    return Source(name, ())


def source_url(spec: Spec, name: str) -> Url:
    """A URL from --source wins over the matrix."""
    return spec.source_urls.get(name) or as_url(spec.settings.sources[name], spec.folder)


def as_url(location: str, folder: Path) -> Url:
    """A path becomes a file: URL. A relative path starts at `folder`."""
    if is_url(location):
        return Url.parse(location)
    path = folder / Path(location).expanduser()
    return Url(path.resolve().as_uri())


def _pip_locations() -> tuple[Location, ...]:
    settings = PipSettings.read()
    find_links = [as_url(text, Path()) for text in settings.find_links]
    if not settings.uses_indexes:
        return _locations(find_links, extra_indexes=[], index=None)
    extra_indexes = [as_url(text, Path()) for text in settings.extra_index_urls]
    return _locations(find_links, extra_indexes, as_url(settings.index_url, Path()))


def _locations(find_links: list[Url], extra_indexes: list[Url], index: Url | None) -> tuple[Location, ...]:
    locations = [Location(url, flat=True, required=False) for url in find_links]
    locations += [Location(url, required=False) for url in extra_indexes]
    if index:
        locations.append(Location(index))
    return tuple(locations)
