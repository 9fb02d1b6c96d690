"""Reads a matrix file whole: every cell judged, every problem reported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild.documents.yaml_file import YamlFile
from envbuild.errors import BadInput, InvalidFile
from envbuild.matrix.base_family import doubt_system_packages
from envbuild.matrix.cells import check_axes, expand
from envbuild.matrix.complete import Completer
from envbuild.matrix.verdicts import judge
from envbuild.model.cell import Cell, Spec
from envbuild.model.matrix import Matrix
from envbuild.model.names import did_you_mean, slug
from envbuild.model.stack import Stack
from envbuild.stacks import load_stack


@dataclass(frozen=True)
class LoadedMatrix:
    path: Path
    name: str
    stack: Stack
    cells: list[Cell]
    # By cell name; rejected cells have none.
    specs: dict[str, Spec]

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def folder_in(self, out: Path) -> Path:
        """Several matrices may share an output folder."""
        return out.absolute() / slug(self.name)

    def select(self, globs: Sequence[str]) -> list[Cell]:
        for glob in globs:
            if not any(fnmatchcase(cell.name, glob) for cell in self.cells):
                hint = did_you_mean(glob, (cell.name for cell in self.cells))
                raise BadInput("no-such-cell", f"--only '{glob}' matches no cell of {self.path}.", f"{hint}.")
        return [cell for cell in self.cells if not globs or any(fnmatchcase(cell.name, glob) for glob in globs)]


def load_matrix(path: Path, sources: Mapping[str, str] | None = None) -> LoadedMatrix:
    if not path.exists():
        hint = "Name a matrix file, or write a starter with `envbuild init STACK`."
        raise BadInput("no-matrix", f"{path} does not exist.", hint)
    file = YamlFile(path)
    matrix = file.parse(Matrix)
    whole = not file.problems
    stack = _stack_of(matrix, file)
    if whole or matrix.axes:
        check_axes(matrix, stack, file)
    file.raise_problems()
    cells = expand(matrix, stack, file)
    rules = [(rule, f"{path.name}:{file.line(['rules', index])}") for index, rule in enumerate(matrix.rules)]
    judge(cells, stack, rules)
    completer = Completer(matrix, stack, file, sources or {})
    name = matrix.name or _name_from(path)
    buildable = [cell for cell in cells if cell.verdict != "rejected"]
    specs = {cell.name: spec for cell in buildable if (spec := completer.spec(name, cell))}
    file.raise_problems()
    for spec in specs.values():
        doubt_system_packages(spec)
    return LoadedMatrix(path, name, stack, cells, specs)


def _name_from(path: Path) -> str:
    """A file may have any name; an image repository may not."""
    return "-".join(re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", path.stem.lower())) or "envbuild"


def _stack_of(matrix: Matrix, file: YamlFile) -> Stack:
    try:
        return load_stack(matrix.stack, file.path.parent)
    except InvalidFile as error:
        file.problems += error.problems
    except BadInput as error:
        file.complain(["stack"], error.message.rstrip("."), error.hint.rstrip("."))
    raise InvalidFile(file.problems)
