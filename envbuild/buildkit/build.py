"""Describes one build of a Dockerfile, and what a builder must do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from envbuild.errors import Refused, disk_full

BUILD_SECONDS = 6 * 3600
_MAX_ERROR_LINES = 12
_MAX_LINE_CHARACTERS = 300


@dataclass(frozen=True)
class BuildOptions:
    """The values of --builder, --cache-from and --cache-to."""

    builder: str | None = None
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()

    @property
    def needs_buildx(self) -> bool:
        return bool(self.builder or self.cache_from or self.cache_to)

    @property
    def needing_network(self) -> list[str]:
        """The flags that are in use and need the network."""
        flags = []
        if self.builder:
            # Another builder pulls the base from its registry.
            flags.append("--builder")
        if any(map(_is_remote_cache, self.cache_from)):
            flags.append("--cache-from")
        if any(map(_is_remote_cache, self.cache_to)):
            flags.append("--cache-to")
        return flags

    def for_cell(self, cell: str) -> "BuildOptions":
        """Fills in `{cell}`. Cells that export to the same cache would overwrite each other."""
        return replace(
            self,
            cache_from=tuple(cache.replace("{cell}", cell) for cache in self.cache_from),
            cache_to=tuple(cache.replace("{cell}", cell) for cache in self.cache_to),
        )


def _is_remote_cache(cache: str) -> bool:
    settings = cache.split(",")
    return "type=local" not in settings and "type=inline" not in settings


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    # The value of the Dockerfile's argument BASE.
    base: str
    tag: str
    platform: str
    log: Path
    options: BuildOptions

    def timeout_error(self) -> Refused:
        message = f"The build did not end within {BUILD_SECONDS // 3600} hours."
        return Refused("build-failed", message, f"The log ends with the step that hangs. Log: {self.log}")

    def step_error(self, lines: Sequence[str]) -> Refused:
        output = "\n".join(f"  {line[:_MAX_LINE_CHARACTERS]}" for line in lines[-_MAX_ERROR_LINES:])
        hint = "Correct the step that failed. Steps have no network: download with `system`, `packages` or `archives`."
        return Refused("build-failed", f"The build failed:\n{output}", f"{hint} Log: {self.log}")

    def output_since(self, log_offset: int) -> str:
        return self.log.read_bytes()[log_offset:].decode(errors="replace")


def raise_if_disk_full(output: str, endpoint: str) -> None:
    """A full disk is not the fault of the step that met it, so it has an error of its own."""
    if "no space left on device" in output.lower():
        raise disk_full(f"the build on {endpoint}")


class Builder(Protocol):
    def program(self) -> str:
        """Returns the path of the program that builds. Raises if that program cannot build."""

    def require(self, options: BuildOptions) -> None:
        """Raises if this builder cannot build with these options."""

    def build(self, build: Build) -> None:
        """Builds with no network, and leaves the image on the builder's engine."""
