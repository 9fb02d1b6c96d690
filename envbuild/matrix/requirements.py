"""Reads pip's requirements files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envbuild.documents.text import read_text
from envbuild.documents.typing_mistakes import Mistake
from envbuild.documents.validation_errors import split_message
from envbuild.downloads.sources import as_url
from envbuild.errors import InvalidFile, Problem
from envbuild.matrix.projects import is_project
from envbuild.matrix.requirement_lines import BadLine, Line, logical_lines
from envbuild.model.fields import PLACEHOLDER, is_url
from envbuild.model.file_options import FileOptions
from envbuild.model.packages import Package
from envbuild.model.urls import Url, without_secrets

_DEEPEST = 32
# The fix for each option that cannot be used. The last three are refused only in the middle of a line.
_REFUSED_OPTIONS = {
    "--no-deps": "Write in the matrix: requirements: [{file: FILE, deps: false}]",
    "--global-option": "Use --config-settings, which replaces it in pip",
    "--install-option": "Use --config-settings, which replaces it in pip",
    "--editable": "Begin a line of its own with it",
    "--requirement": "Begin a line of its own with it",
    "--constraint": "Begin a line of its own with it",
}


@dataclass
class Requirements:
    """The content of a requirements file, together with the files that it includes with -r and -c."""

    # The matrix's folder. The paths of packages are made relative to it.
    folder: Path
    packages: list[Package] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: FileOptions = field(default_factory=FileOptions)
    problems: list[Problem] = field(default_factory=list)
    # Each file is read once as requirements, and once as constraints.
    _seen: set[tuple[Path, bool]] = field(default_factory=set)

    def read(self, path: Path, *, constraining: bool = False, within: tuple[Path, ...] = ()) -> "Requirements":
        """Add a file. `constraining` is for a constraints file, and `within` has the files that include this one."""
        if (path.resolve(), constraining) in self._seen:
            return self
        self._seen.add((path.resolve(), constraining))
        try:
            text = read_text(path)
        except InvalidFile as error:
            self.problems += error.problems
            return self
        within = (*within, path.resolve())
        for number, line in logical_lines(text):
            try:
                self._add_line(Line.parse(line), path, constraining, within)
            except BadLine as error:
                self.problems.append(Problem(str(path), number, error.cause, error.fix))
        return self

    def _add_line(self, line: Line, path: Path, constraining: bool, within: tuple[Path, ...]) -> None:
        name, value = line.options[0] if line.options else ("", "")
        if name in ("--requirement", "--constraint") and not line.requirement:
            included = _included_file(value, path, within)
            self.read(included, constraining=constraining or name == "--constraint", within=within)
            return
        for name, _ in line.options:
            if fix := _REFUSED_OPTIONS.get(name):
                raise BadLine(f"the option {name} is not supported here", fix)
        if not line.requirement:
            for name, value in line.options:
                self._set_option(name, value, path)
            return
        package = self._package(line, path)
        if not constraining:
            self.packages.append(package)
        elif package.require:
            self.constraints.append(package.require)
        else:
            raise BadLine("a path or a URL cannot be a constraint", "Move it to the requirements")

    def _set_option(self, name: str, value: str, path: Path) -> None:
        """Options that are not handled here are ignored, because they change nothing in a locked build."""
        options = self.options
        if name == "--index-url":
            # As in pip, this option also drops the extra indexes on the lines before it.
            options.extra_indexes = []
            options.index = None if options.no_index else self._location(value, path)
        elif name == "--extra-index-url" and not options.no_index:
            options.extra_indexes.append(self._location(value, path))
        elif name == "--no-index":
            options.no_index = True
            options.index = None
            options.extra_indexes = []
        elif name == "--find-links":
            options.find_links.append(self._location(value, path))
        elif name == "--pre":
            options.pre = True
        elif name in ("--no-binary", "--only-binary"):
            options.set_binary(value, binary=name == "--only-binary")
        elif name in ("--hash", "--config-settings"):
            raise BadLine(f"{name} stands alone", "End the line of its package with a backslash")

    def _location(self, value: str, path: Path) -> Url:
        is_bad_url = is_url(value) and not re.fullmatch(r"https?://[^/].*|file://.+", value)
        if not value or is_bad_url:
            shown = without_secrets(value)
            mistake = Mistake(f"{shown!r} is not an http, https or file URL", "Correct it, or give a path")
            raise BadLine.about(shown, mistake)
        is_beside_file = not is_url(value) and os.path.exists(path.parent / value)
        return as_url(value, path.parent if is_beside_file else self.folder)

    def _package(self, line: Line, path: Path) -> Package:
        """As in pip, a package's line takes --hash and --config-settings, and other options there do nothing."""
        if PLACEHOLDER.search(line.requirement):
            raise BadLine("an axis is not filled in here", "Move the line to the matrix's `packages`")
        keys = Package.from_shorthand(f"-e {line.requirement}" if line.is_editable else line.requirement)
        keys["hashes"] = [*keys.get("hashes", ()), *_hashes(line)]
        keys["config_settings"] = _config_settings(line)
        if "path" in keys:
            keys["path"] = self._relative_to_matrix(keys["path"].replace("\\", "/"), path)
        try:
            return Package.model_validate(keys)
        except ValidationError as error:
            mistake = split_message(error.errors()[0], default_fix="Correct the line")
            raise BadLine.about(without_secrets(line.requirement), mistake) from None

    def _relative_to_matrix(self, location: str, path: Path) -> str:
        """Find the project that a line names by its path.

        pip resolves such a path from the folder that it runs in, which the file does not say. The matrix's folder is
        tried first, then the file's own folder, and then each folder between the two.
        """
        if _is_installable(self.folder / location) or os.path.isabs(location):
            return location
        between = (folder for folder in path.parents if self.folder in folder.parents)
        for folder in (path.parent, *between):
            if _is_installable(folder / location):
                return Path(os.path.relpath(folder / location, self.folder)).as_posix()
        return location


def _is_installable(path: Path) -> bool:
    return os.path.isfile(path) or is_project(path)


def _included_file(value: str, path: Path, within: tuple[Path, ...]) -> Path:
    if is_url(value):
        raise BadLine(f"{without_secrets(value)} is a URL, whose content could change", "Keep a copy beside this file")
    other = path.parent / value.replace("\\", "/")
    if not os.path.isfile(other):
        raise BadLine(f"{value} does not exist", "Give a path from this file's folder")
    if other.resolve() in within or len(within) > _DEEPEST:
        raise BadLine(f"{value} leads back to this file, or over {_DEEPEST} files deep", "Remove the line")
    return other


def _hashes(line: Line) -> list[str]:
    hashes = [value.lower() for value in line.values_of("--hash")]
    if not hashes:
        return []
    # Other kinds of hash are skipped, if the line has a SHA-256 too.
    usable = [value for value in hashes if not value.startswith(("sha384:", "sha512:"))]
    if not usable or not all(re.fullmatch("sha256:[0-9a-f]{64}", value) for value in usable):
        raise BadLine("--hash is not a SHA-256", "Write --hash=sha256: and 64 hexadecimal digits")
    return [value.removeprefix("sha256:") for value in usable]


def _config_settings(line: Line) -> dict[str, Any]:
    """A key that is given more than once has a list of values."""
    settings: dict[str, list[str]] = {}
    for setting in line.values_of("--config-settings"):
        key, has_value, value = setting.partition("=")
        if not has_value:
            raise BadLine("--config-settings has no value", "Write it like --config-settings KEY=VALUE")
        settings.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in settings.items()}
