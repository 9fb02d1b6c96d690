"""Wheels in the store: getting them there, and reading them."""

import email.parser
import zipfile
from dataclasses import dataclass

from envbuild.downloads.downloader import Downloader
from envbuild.downloads.sources import Source
from envbuild.errors import Refused
from envbuild.model.names import package_name
from envbuild.packages.index import Index, Link
from envbuild.tasks import Once


@dataclass(frozen=True)
class WheelInfo:
    name: str
    version: str
    requires: list[str]
    requires_python: str | None


class Wheelhouse:
    """Shared by all cells of a command, so that nothing is listed, fetched or read twice."""

    def __init__(self, downloader: Downloader) -> None:
        self.downloader, self.store = downloader, downloader.store
        self.index = Index(downloader)
        self._once = Once()

    def download(self, link: Link) -> str:
        return self._once.do(link, lambda: self.downloader.fetch(link.url, link.sha256, link.size, "its index"))

    def fetch_locked(self, source: Source, name: str, file: str, sha256: str) -> None:
        def fetch() -> None:
            if self.store.is_intact(sha256):
                return
            links = [release.link for release in self.index.releases(source, name) if release.link.file == file]
            if not links:
                hint = (
                    f"Name a source that has it (--source), import it, or run `envbuild lock --upgrade-package {name}`."
                )
                raise Refused("missing-file", f"{file} is locked, and is neither in the store nor in {source}.", hint)
            self.downloader.fetch(max(links, key=lambda link: link.sha256 == sha256).url, sha256)

        self._once.do((source, sha256), fetch)

    def info(self, sha256: str, file: str) -> WheelInfo:
        def read() -> WheelInfo:
            known = self.store.recall(["wheel metadata", sha256])
            info = WheelInfo(**known) if known else self._read(sha256, file)
            if not known:
                self.store.remember(["wheel metadata", sha256], vars(info))
            return info

        return self._once.do(sha256, read)

    def _read(self, sha256: str, file: str) -> WheelInfo:
        try:
            with zipfile.ZipFile(self.store.path(sha256)) as wheel:
                names = wheel.namelist()
                path = next(name for name in names if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
                metadata = email.parser.HeaderParser().parsestr(wheel.read(path).decode(errors="replace"))
                wheel.getinfo(path.replace("METADATA", "RECORD"))
                name, version = package_name(metadata["Name"]), metadata["Version"].strip()
        except (zipfile.BadZipFile, StopIteration, KeyError, TypeError, AttributeError):
            message = f"{file} is not a whole wheel: it is no zip file, or lacks its METADATA or RECORD."
            raise Refused("bad-wheel", message, "Replace it in its source, or exclude that version.") from None
        return WheelInfo(name, version, metadata.get_all("Requires-Dist", []), metadata["Requires-Python"])
