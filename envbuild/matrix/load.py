"""Loads a matrix file: gives every cell a verdict and a spec, and reports all problems at once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild.documents.yaml_file import YamlFile
from envbuild.errors import BadInput, InvalidFile
from envbuild.matrix.base_family import check_system_packages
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
    # By cell name. A rejected cell has no spec.
    specs: dict[str, Spec]

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def folder_in(self, out: Path) -> Path:
        """Return this matrix's own folder in the output folder, which several matrices may share."""
        return out.absolute() / slug(self.name)

    def select(self, globs: Sequence[str]) -> list[Cell]:
        """Return the cells that match any of the --only patterns, or all cells if there is no pattern."""
        if not globs:
            return list(self.cells)
        for glob in globs:
            if not any(fnmatchcase(cell.name, glob) for cell in self.cells):
                hint = did_you_mean(glob, (cell.name for cell in self.cells))
                raise BadInput("no-such-cell", f"--only '{glob}' matches no cell of {self.path}.", f"{hint}.")
        return [cell for cell in self.cells if any(fnmatchcase(cell.name, glob) for glob in globs)]


def load_matrix(path: Path, sources: Mapping[str, str] | None = None) -> LoadedMatrix:
    if not path.exists():
        hint = "Name a matrix file, or write a starter with `envbuild init STACK`."
        raise BadInput("no-matrix", f"{path} does not exist.", hint)
    file = YamlFile(path)
    matrix = file.parse(Matrix)
    is_valid = not file.problems
    stack = _stack_of(matrix, file)
    # If `axes` was dropped because of a problem in it, every use of an axis would be reported too.
    if is_valid or matrix.axes:
        check_axes(matrix, stack, file)
    file.raise_problems()

    cells = expand(matrix, stack, file)
    rules = [(rule, f"{path.name}:{file.line(['rules', index])}") for index, rule in enumerate(matrix.rules)]
    judge(cells, stack, rules)

    completer = Completer(matrix, stack, file, sources or {})
    name = matrix.name or _name_from(path)
    specs = {}
    for cell in cells:
        if cell.verdict == "rejected":
            continue
        if spec := completer.spec(name, cell):
            specs[cell.name] = spec
    file.raise_problems()

    for spec in specs.values():
        check_system_packages(spec)
    return LoadedMatrix(path=path, name=name, stack=stack, cells=cells, specs=specs)


def _name_from(path: Path) -> str:
    """Make a valid image repository from the file's name, which may contain any character."""
    words = re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", path.stem.lower())
    return "-".join(words) or "envbuild"


def _stack_of(matrix: Matrix, file: YamlFile) -> Stack:
    try:
        return load_stack(matrix.stack, file.path.parent)
    except InvalidFile as error:
        file.problems += error.problems
    except BadInput as error:
        file.complain(["stack"], error.message.rstrip("."), error.hint.rstrip("."))
    raise InvalidFile(file.problems)
