"""Downloads wheels into the store, and reads their metadata with as little downloading as possible."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import IO, cast

from envbuild.downloads.downloader import Downloader, ExpectedFile, local_path
from envbuild.downloads.ranges import RangeNotServed
from envbuild.downloads.sources import Source
from envbuild.errors import Refused
from envbuild.model.lock import LockedWheel
from envbuild.packages.index import Index
from envbuild.packages.index_pages import Link
from envbuild.packages.wheel_metadata import WheelInfo, read_metadata, read_wheel
from envbuild.tasks import Once

# A hash mismatch names this as the origin of the expected hash.
_INDEX = "its index"


class Wheelhouse:
    """All cells of a command share one wheelhouse, so that nothing is listed, downloaded or read twice."""

    def __init__(self, downloader: Downloader) -> None:
        self.downloader = downloader
        self.store = downloader.store
        self.index = Index(downloader)
        self._once = Once()
        self._downloaded: dict[Link, str] = {}

    def download(self, link: Link) -> str:
        """Puts the file in the store, and returns its hash."""
        if link not in self._downloaded:
            fetch = partial(self.downloader.fetch, link.url, link.sha256, link.size, authority=_INDEX)
            self._downloaded[link] = self._once.do(link, fetch)
        return self._downloaded[link]

    def fetch_locked(self, source: Source, name: str, file: str, sha256: str) -> None:
        """Puts a locked file in the store. A lock holds no URLs, so the file is looked up in its source."""
        self._once.do((source, sha256), lambda: self._fetch_locked(source, name, file, sha256))

    def _fetch_locked(self, source: Source, name: str, file: str, sha256: str) -> None:
        if self.store.is_intact(sha256):
            return
        links = self.index.links_to(source, name, file)
        if not links:
            hint = f"Name a source that has it (--source), import it, or run `envbuild lock --upgrade-package {name}`."
            raise Refused("missing-file", f"{file} is locked, and is neither in the store nor in {source}.", hint)
        # Two locations may have different files of the same name.
        with_locked_hash = [link for link in links if link.sha256 == sha256]
        link = with_locked_hash[0] if with_locked_hash else links[0]
        self.downloader.fetch(link.url, sha256)

    def stored_info(self, sha256: str, file: str) -> WheelInfo:
        """Reads the metadata of a wheel that is in the store."""

        def read() -> WheelInfo:
            key = ["wheel metadata, with extras", sha256]
            if remembered := self.store.recall(key):
                return WheelInfo(**remembered)
            info = read_wheel(self.store.path(sha256), file)
            self.store.remember(key, vars(info))
            return info

        return self._once.do(sha256, read)

    def locked_wheel(self, file: str, sha256: str) -> LockedWheel:
        """Describes a wheel that is in the store. The caller fills in its `source`."""
        info = self.stored_info(sha256, file)
        size = self.store.size(sha256)
        return LockedWheel(name=info.name, version=info.version, file=file, size=size, sha256=sha256, source="")

    def info(self, link: Link) -> WheelInfo:
        """Reads a wheel's metadata from the store if the wheel is there, or else without a download if possible."""
        if not self._is_stored(link):
            info = self._once.do(("info", link), lambda: self._info_without_download(link))
            if info:
                return info
        return self.stored_info(self.download(link), link.file)

    def _is_stored(self, link: Link) -> bool:
        if link in self._downloaded:
            return True
        return link.sha256 is not None and self.store.has(link.sha256)

    def _info_without_download(self, link: Link) -> WheelInfo | None:
        if path := local_path(link.url):
            return read_wheel(path, link.file) if path.is_file() else None
        return self._info_from_metadata_file(link) or self._info_from_ranges(link)

    def _info_from_metadata_file(self, link: Link) -> WheelInfo | None:
        if not link.has_metadata:
            return None
        url = replace(link.url, address=f"{link.url.address}.metadata")
        response = self.downloader.page(url, accept="*/*", required=False)
        # A mirror may copy an index's pages without the metadata files that those pages list.
        if response is None:
            return None
        if link.metadata_sha256 and link.metadata_sha256 != hashlib.sha256(response.content).hexdigest():
            return None
        return read_metadata(response.content)

    def _info_from_ranges(self, link: Link) -> WheelInfo | None:
        remote = self.downloader.open_remote(ExpectedFile(link.url, link.sha256, link.size, authority=_INDEX))
        if isinstance(remote, str):
            # The server sent the whole wheel, and this is its hash in the store.
            self._downloaded[link] = remote
            return None
        try:
            return read_wheel(cast(IO[bytes], remote), link.file)
        except (Refused, RangeNotServed):
            # The server may be at fault. The caller downloads the whole wheel, which shows whether it is valid.
            return None
