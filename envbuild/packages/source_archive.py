"""Finds the project in a source archive, and reads its `[build-system]` table."""

import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, Field, ValidationError

from envbuild.errors import Refused
from envbuild.matrix.projects import PROJECT_FILES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PYPROJECT = "pyproject.toml"


class BuildSystem(BaseModel):
    """The defaults are what pip uses for a project that has only a setup.py."""

    requires: list[str] = ["setuptools>=40.8.0"]
    backend: str = Field("setuptools.build_meta:__legacy__", alias="build-backend")
    backend_path: list[str] = Field([], alias="backend-path")


@dataclass(frozen=True)
class Layout:
    # The folder that holds everything else in the archive. It is empty if there is no such folder.
    top: str
    build_system: BuildSystem


def read_layout(archive: Path, name: str, subdirectory: str | None) -> Layout:
    """`name` is the archive's name, for error messages."""
    try:
        # Tar is tested first, because a plain tar archive whose last file is a wheel would pass for a zip file.
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive, encoding="utf-8") as tar:
                members = {PurePosixPath(member.name): member for member in tar if not member.isdir()}
                return _layout(members, lambda path: _read_member(tar, members[path]), name, subdirectory)
        with zipfile.ZipFile(archive) as zipped:
            names = {PurePosixPath(member): member for member in zipped.namelist() if not member.endswith("/")}
            return _layout(names, lambda path: zipped.read(names[path]), name, subdirectory)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError):
        raise Refused("bad-source", f"{name} is not a source archive.", "Give a .tar.gz, .zip or .whl.") from None


def _read_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = tar.extractfile(member)
    return stream.read() if stream else b""


def _layout(
    all_paths: Iterable[PurePosixPath], read: Callable[[PurePosixPath], bytes], name: str, subdirectory: str | None
) -> Layout:
    # macOS adds `._*` and `__MACOSX` to the archives that it makes.
    paths = [path for path in all_paths if path.parts and not path.parts[0].startswith(("._", "__MACOSX"))]
    top = _top_folder(paths)
    folder = PurePosixPath(top, subdirectory or "")

    project_folders = {path.parent for path in paths if path.name in PROJECT_FILES}
    if folder not in project_folders:
        raise _no_project(name, subdirectory, [str(other.relative_to(top)) for other in project_folders])
    pyproject = read(folder / _PYPROJECT) if folder / _PYPROJECT in paths else b""
    return Layout(top, read_build_system(pyproject, name))


def _top_folder(paths: list[PurePosixPath]) -> str:
    has_file_at_top = any(len(path.parts) == 1 for path in paths)
    first_parts = {path.parts[0] for path in paths}
    if has_file_at_top or len(first_parts) != 1:
        return ""
    return first_parts.pop()


def _no_project(name: str, subdirectory: str | None, project_folders: list[str]) -> Refused:
    where = f"in {subdirectory}" if subdirectory else "at its top"
    message = f"{name} has no pyproject.toml or setup.py {where}."
    if not project_folders:
        return Refused("bad-source", message, "Give a Python project.")
    nearest = sorted(project_folders, key=lambda folder: (folder.count("/"), folder))[:3]
    return Refused("bad-source", message, f"Set `subdirectory`; there is a project in {', '.join(nearest)}.")


def read_build_system(pyproject: bytes, name: str) -> BuildSystem:
    try:
        document = tomllib.loads(pyproject.decode("utf-8-sig"))
        return BuildSystem.model_validate(document.get("build-system", {}))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ("build-system", *first["loc"])))
        problem = f"{key}: {first['msg']}"
    except ValueError as error:
        problem = str(error)
    raise Refused("bad-source", f"{name}: {_PYPROJECT}: {problem}", "Correct the file.")
