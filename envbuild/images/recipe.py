"""What rendering a cell came to, remembered so that a render with nothing to do plans nothing."""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from envbuild import files
from envbuild.buildkit.context import Context
from envbuild.foundation.foundations import code_that_looks
from envbuild.home.store import Store
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import LockedCell
from envbuild.resources import DATA
from envbuild.version import __version__

# Raise it when equal inputs are to give other layers or Dockerfiles than before.
LAYOUT_VERSION = 1


@dataclass(frozen=True)
class RecipeInputs:
    name: str
    cell: str
    locked: dict[str, Any]
    settings: dict[str, Any]
    stack_env: dict[str, str]
    # Each of `files`, by a path that holds the hash of its content.
    files: list[str]
    code: list[object]

    @classmethod
    def of(cls, spec: Spec, locked: LockedCell, store: Store) -> "RecipeInputs":
        copied = [Context(store).copied(spec.path(source)) for source in spec.settings.files]
        settings = spec.settings.compact()
        # A location may hold a password, and changes nothing that is locked.
        settings.pop("sources", None)
        return cls(spec.name, spec.cell.name, locked.compact(), settings, spec.stack_env, copied, _code())

    @property
    def key(self) -> str:
        return digest_of(vars(self))


@cache
def _code() -> list[object]:
    templates = map(files.sha256_of, sorted((DATA / "templates").glob("*.j2")))
    return [__version__, LAYOUT_VERSION, code_that_looks(), *templates]


@dataclass(frozen=True)
class Recipe:
    # Of the Dockerfile's instructions, and of its whole text.
    key: str
    text_sha256: str
    context_paths: list[str]
    warnings: list[str]
    # Name to version: of the wheels, and of the foundation's own packages.
    wheels: dict[str, str]
    foundation_packages: dict[str, str]

    @classmethod
    def recall(cls, inputs: RecipeInputs, store: Store) -> "Recipe | None":
        known = store.recall(["recipe", inputs.key])
        return cls(**known) if known else None

    def remember(self, inputs: RecipeInputs, store: Store) -> None:
        store.remember(["recipe", inputs.key], asdict(self))

    def is_written(self, dockerfile: Path, context: Path) -> bool:
        is_same = dockerfile.is_file() and files.sha256_of(dockerfile) == self.text_sha256
        return is_same and all((context / path).exists() for path in self.context_paths)
