"""Wheels in the store: getting them there, and reading them."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import IO, cast

from envbuild.downloads.downloader import Downloader, ExpectedFile, local_path
from envbuild.downloads.ranges import RangeNotServed
from envbuild.downloads.sources import Source
from envbuild.errors import Refused
from envbuild.packages.index import Index
from envbuild.packages.index_pages import Link
from envbuild.packages.wheel_metadata import WheelInfo, read_metadata, read_wheel
from envbuild.tasks import Once

_INDEX = "its index"


class Wheelhouse:
    """Shared by all cells of a command, so that nothing is listed, fetched or read twice."""

    def __init__(self, downloader: Downloader) -> None:
        self.downloader, self.store = downloader, downloader.store
        self.index = Index(downloader)
        self._once = Once()
        self._downloaded: dict[Link, str] = {}

    def download(self, link: Link) -> str:
        def fetch() -> str:
            return self.downloader.fetch(link.url, link.sha256, link.size, _INDEX)

        if link not in self._downloaded:
            self._downloaded[link] = self._once.do(link, fetch)
        return self._downloaded[link]

    def fetch_locked(self, source: Source, name: str, file: str, sha256: str) -> None:
        def fetch() -> None:
            if self.store.is_intact(sha256):
                return
            links = [release.link for release in self.index.releases(source, name, lambda listed: listed == file)]
            if not links:
                hint = (
                    f"Name a source that has it (--source), import it, or run `envbuild lock --upgrade-package {name}`."
                )
                raise Refused("missing-file", f"{file} is locked, and is neither in the store nor in {source}.", hint)
            self.downloader.fetch(max(links, key=lambda link: link.sha256 == sha256).url, sha256)

        self._once.do((source, sha256), fetch)

    def info(self, sha256: str, file: str) -> WheelInfo:
        """Of a wheel in the store."""

        def read() -> WheelInfo:
            key = ["wheel metadata, with extras", sha256]
            if known := self.store.recall(key):
                return WheelInfo(**known)
            info = read_wheel(self.store.path(sha256), file)
            self.store.remember(key, vars(info))
            return info

        return self._once.do(sha256, read)

    def peek(self, link: Link) -> WheelInfo:
        """Without downloading the wheel, where its source allows that. Once it is here, the wheel itself is read."""
        is_here = link in self._downloaded or (link.sha256 and self.store.has(link.sha256))
        if not is_here and (info := self._once.do(("peek", link), lambda: self._peek(link))):
            return info
        return self.info(self.download(link), link.file)

    def _peek(self, link: Link) -> WheelInfo | None:
        if path := local_path(link.url):
            return read_wheel(path, link.file) if path.is_file() else None
        return self._metadata_beside(link) or self._metadata_by_ranges(link)

    def _metadata_beside(self, link: Link) -> WheelInfo | None:
        if not link.has_metadata:
            return None
        url = replace(link.url, address=f"{link.url.address}.metadata")
        response = self.downloader.page(url, "*/*", required=False)
        # Mirrors copy an index's pages, and not always the files that those promise.
        if response is None or link.metadata_sha256 not in (None, hashlib.sha256(response.content).hexdigest()):
            return None
        return read_metadata(response.content)

    def _metadata_by_ranges(self, link: Link) -> WheelInfo | None:
        opened = self.downloader.open_remote(ExpectedFile(link.url, link.sha256, link.size, _INDEX))
        if isinstance(opened, str):
            self._downloaded[link] = opened
            return None
        # If the pieces make no sense, the whole file is downloaded and judged.
        with suppress(Refused, RangeNotServed):
            return read_wheel(cast(IO[bytes], opened), link.file)
        return None
