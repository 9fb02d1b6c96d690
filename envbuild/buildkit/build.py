"""What all builders share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild.errors import Refused, disk_full

BUILD_SECONDS = 6 * 3600


@dataclass(frozen=True)
class BuildOptions:
    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()

    @property
    def needs_buildx(self) -> bool:
        return bool(self.builder or self.cache_from or self.cache_to)

    @property
    def needing_network(self) -> list[str]:
        """The options that do. Another builder pulls the base from its registry."""
        names = ["--builder"] if self.builder else []
        for name, caches in (("--cache-from", self.cache_from), ("--cache-to", self.cache_to)):
            if any({"type=local", "type=inline"}.isdisjoint(cache.split(",")) for cache in caches):
                names.append(name)
        return names

    def for_cell(self, cell: str) -> "BuildOptions":
        """Cells that export to one cache would overwrite each other."""
        caches = (tuple(cache.replace("{cell}", cell) for cache in side) for side in (self.cache_from, self.cache_to))
        return BuildOptions(self.builder, *caches)


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    # The image that the Dockerfile's argument BASE names.
    base: str
    tag: str
    platform: str
    log: Path
    options: BuildOptions

    def too_long(self) -> Refused:
        message = f"The build did not end within {BUILD_SECONDS // 3600} hours."
        return Refused("build-failed", message, f"The log ends with the step that hangs. Log: {self.log}")

    def failure(self, lines: Sequence[str]) -> Refused:
        said = "\n".join(f"  {line[:300]}" for line in lines[-12:])
        return Refused("build-failed", f"The build failed:\n{said}", f"Correct the step that failed. Log: {self.log}")

    def output_from(self, start: int, endpoint: str) -> str:
        """What a build that failed has added to the log. A full disk is no step's fault, and is raised here."""
        output = self.log.read_bytes()[start:].decode(errors="replace")
        if "no space left on device" in output.lower():
            raise disk_full(f"the build on {endpoint}")
        return output


class Builder(Protocol):
    """Builds a Dockerfile with no network, and leaves the image on its engine."""

    def program(self) -> str:
        """The command that builds, if it can."""

    def require(self, options: BuildOptions) -> None:
        """Refuses those that it cannot follow."""

    def build(self, build: Build) -> None: ...
