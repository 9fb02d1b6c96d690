"""Locks the entries of `archives`, such as a vendor's SDK, and keeps their files in the store."""

from collections.abc import Sequence

from envbuild.downloads.downloader import Downloader, file_name, local_path
from envbuild.errors import Refused
from envbuild.matrix.labels import label
from envbuild.matrix.staleness import archive_location, local_matches
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.fields import is_url
from envbuild.model.lock import LockedFile
from envbuild.model.names import slug
from envbuild.model.settings import Archive
from envbuild.model.urls import Url


def lock_archives(spec: Spec, downloader: Downloader, previous: Sequence[LockedFile]) -> list[LockedFile]:
    pins = {locked.name: locked for locked in previous}
    located = [(archive, _find_url(spec, archive)) for archive in spec.settings.archives]
    # One error names all missing archives, before any large download begins.
    missing = [archive for archive, url in located if not url and _lock_name(archive) not in pins]
    if missing:
        raise _missing(spec, missing)

    locked = []
    for archive, url in located:
        pin = pins.get(_lock_name(archive))
        if pin and _can_keep_pin(pin, archive, url):
            locked.append(pin)
        elif url:
            locked.append(_lock_archive(archive, url, downloader))
        else:
            raise _missing(spec, [archive])
    return locked


def _can_keep_pin(pin: LockedFile, archive: Archive, url: Url | None) -> bool:
    # A file on this machine may have changed, so it is always hashed again.
    if url and local_path(url):
        return False
    return archive.sha256 in (None, pin.sha256)


def _lock_archive(archive: Archive, url: Url, downloader: Downloader) -> LockedFile:
    downloader.login(archive.source or "archives", url)
    sha256 = downloader.fetch(url, archive.sha256, authority="the matrix")
    file = slug(file_name(url)).lstrip(".-")
    return LockedFile(name=_lock_name(archive), file=file, size=downloader.store.size(sha256), sha256=sha256)


def fetch_archive(spec: Spec, archive: Archive, locked: LockedFile, downloader: Downloader) -> None:
    if downloader.store.is_intact(locked.sha256):
        return
    url = _find_url(spec, archive)
    if not url:
        raise _missing(spec, [archive])
    downloader.login(archive.source or "archives", url)
    downloader.fetch(url, locked.sha256, locked.size)


def _lock_name(archive: Archive) -> str:
    """Name an archive in the lock. The name ends with a hash of the path, as two folders may hold the same name."""
    path = label(archive.file)
    stem = path.rpartition("/")[2].partition(".")[0]
    name = slug(stem).strip("_-") or "archive"
    return f"{name}-{digest_of(path)[:6]}"


def _find_url(spec: Spec, archive: Archive) -> Url | None:
    """Return None for a local archive that no file matches."""
    location = archive_location(spec, archive)
    if is_url(location) and not location.startswith("file:"):
        url = Url.parse(location)
        if archive.source not in spec.source_urls:
            return url
        # The source's login, and any token in its query, apply to the files below it.
        source = spec.source_urls[archive.source]
        return Url(url.address, source.login, url.query or source.query)
    matches = local_matches(spec, location)
    if len(matches) > 1:
        message = f"{location} matches several files: {', '.join(path.name for path in matches)}."
        raise Refused("ambiguous-archive", message, "Keep only one of them in that folder.")
    return Url(matches[0].resolve().as_uri()) if matches else None


def _missing(spec: Spec, archives: Sequence[Archive]) -> Refused:
    paths = "\n".join(f"  {spec.path(archive_location(spec, archive))}" for archive in archives)
    hint = "Put the files at those paths."
    if source := archives[0].source:
        hint = f"Put the files at those paths, or name their folder with --source {source}=FOLDER."
    return Refused("missing-archive", f"The cell needs these archives, and they were not found:\n{paths}", hint)
