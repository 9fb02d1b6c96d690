"""The entries of `packages` and `requirements`."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from packaging import markers, requirements
from pydantic import AfterValidator, Field, model_validator

from envbuild.model import fields, pip_spellings
from envbuild.model.document import Many, Sha256
from envbuild.model.fields import Line, Location, Word, Written, with_sample_values
from envbuild.model.names import ENVIRONMENT, slug
from envbuild.model.urls import Url, without_secrets

# Where the projects of a requirements file's `-e` lines go.
EDITABLE_FOLDER = "/opt/editable"

_GIT_SCHEMES = ("https", "http", "ssh", "git", "file")
# A project is built at its final path, in a container that uses these top-level folders for itself.
_RESERVED_FOLDERS = (ENVIRONMENT.removeprefix("/"), ".envbuild", "dev", "proc", "sys")


def _requirement(value: str) -> str:
    shown = without_secrets(value)
    if re.match(r"[<>=!~]", value):
        # YAML reads `[torch>=2,<3]` as two items.
        raise ValueError(f"'{shown}' is half a requirement, split at its comma. Quote the whole: \"torch>=2,<3\"")
    # `requirements.txt` is also a valid name for a package, which anyone may have put on an index.
    if value.startswith("-r ") or re.fullmatch(r"requirements[\w-]*\.(txt|in)", value):
        raise ValueError(f"'{shown}' names a requirements file. List that file under 'requirements'")
    try:
        parsed = requirements.Requirement(with_sample_values(value))
    except requirements.InvalidRequirement:
        raise ValueError(f"{shown!r} is not a requirement. Write it like name==1.2 or name[extra]>=1,<2") from None
    if parsed.url:
        raise ValueError(f"'{shown}' names a URL, which only an entry of `packages` may. Put it there")
    return value


Requirement = Annotated[Line, AfterValidator(_requirement)]


def _repository(value: str) -> str:
    value = value.removeprefix("git+")
    scheme, has_scheme, _ = value.partition("://")
    if has_scheme and _has_credential(value):
        raise ValueError("the URL holds a credential. Put it in git's credential helper, or in ~/.netrc")
    # Git would run NAME::ADDRESS as a program, and would read a leading dash as an option.
    is_unsafe_or_blank = re.match(r"-|[\w+.-]*::|\s*$", value)
    if is_unsafe_or_blank or (has_scheme and scheme not in _GIT_SCHEMES):
        raise ValueError(f"{without_secrets(value)!r} is not a git repository. Give an https or ssh URL, or a path")
    return value


def _has_credential(url: str) -> bool:
    login = Url.parse(url).login
    if not login:
        return False
    # `ssh://git@host` needs its user name. Over http, a name without a password is a token.
    _, password = login
    return bool(password) or not url.startswith("ssh://")


def _ref(value: str) -> str:
    if re.search(r"^[-+]|^$|[\s~^:?*\[\\]|\.\.|@\{", with_sample_values(value)):
        raise ValueError(f"{value!r} is not a git ref. Write a tag, a branch or a commit")
    return value


def _http_url(value: str) -> str:
    if not value.startswith(("http://", "https://")):
        raise ValueError(f"{without_secrets(value)!r} is not an http or https URL. For a local file, use `path`")
    return value


def _subdirectory(value: str) -> str:
    path = PurePosixPath(value.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{value!r} leads out of the project. Give a folder inside it, such as python/")
    return str(path)


def _marker(value: str) -> str:
    try:
        markers.Marker(with_sample_values(value))
    except markers.InvalidMarker:
        raise ValueError(f"{value!r} is not a marker. Write it like platform_machine == 'aarch64'") from None
    return value


def _project_folder(value: str) -> str:
    path = PurePosixPath(value)
    if len(path.parts) < 2 or ".." in path.parts or path.parts[1] in _RESERVED_FOLDERS:
        raise ValueError(f"{value!r} cannot hold a project. Give it a folder of its own, such as /workspace/project")
    return str(path)


def _folder_name(keys: dict[str, Any]) -> str:
    """Name the folder of an editable project. The path's last part is not enough: it is often `python`."""
    location = PurePosixPath(keys.get("path") or keys.get("git") or "")
    is_relative_path = "path" in keys and not location.is_absolute()
    parts = list(location.parts) if is_relative_path else [location.name.removesuffix(".git")]
    parts += PurePosixPath(keys.get("subdirectory", "")).parts
    name = "-".join(part for part in parts if part not in ("..", "~"))
    return slug(name).strip(".") or "project"


class Package(Written):
    require: Requirement | None = None
    path: Location | None = Field(None, description="A project folder, source archive or wheel")
    url: Annotated[Location, AfterValidator(_http_url)] | None = Field(None, description="A source archive or wheel")
    git: Annotated[Line, AfterValidator(_repository)] | None = Field(None, description="A repository's URL or path")
    ref: Annotated[Line, AfterValidator(_ref)] | None = Field(None, description="A tag, branch or commit of `git`")

    subdirectory: Annotated[Line, AfterValidator(_subdirectory)] | None = Field(
        None, description="The project's folder"
    )
    name: Word | None = Field(None, description="The package that `path`, `url` or `git` must give")
    extras: Many[Word] = []
    marker: Annotated[Line, AfterValidator(_marker)] | None = Field(None, description="Where the entry applies")

    source: Word | None = Field(None, alias="from", description="Take it from this source alone")
    deps: bool = Field(True, description="false ignores the dependencies that the package declares")
    hashes: Many[Sha256] = Field([], description="The SHA-256 values that its file may have")

    editable: Annotated[fields.ImagePath, AfterValidator(_project_folder)] | None = Field(
        None, description="The built source stays in this folder of the image, and is imported from there"
    )
    network: bool = Field(False, description="true lets its build from source reach the network")
    build_requires: Many[Requirement] = Field([], description="More packages for a build from source")
    build_env: dict[fields.Variable, fields.Text] = Field({}, description="Variables for its build from source")
    config_settings: dict[Line, fields.Text | list[fields.Text]] = Field(
        {}, description="Settings for its build backend"
    )

    @classmethod
    def from_shorthand(cls, text: str) -> Any:
        editable = re.fullmatch(r"(?:-e|--editable)[\s=]*(\S.*)", text)
        if not editable:
            return pip_spellings.keys_of(text)
        keys = pip_spellings.keys_of(editable[1])
        if "require" in keys:
            # After -e, a bare word is a folder.
            keys = pip_spellings.keys_of(f"./{editable[1]}")
        folder = keys.get("name") or _folder_name(keys)
        return keys | {"editable": f"{EDITABLE_FOLDER}/{folder}"}

    @model_validator(mode="before")
    @classmethod
    def _read_require(cls, data: Any) -> Any:
        """`require` accepts all that pip does, such as `-e ./project`, so that other keys can be added to it."""
        if not isinstance(data, dict) or not isinstance(data.get("require"), str):
            return data
        others = {key: value for key, value in data.items() if key != "require"}
        return cls.from_shorthand(data["require"]) | others

    @model_validator(mode="after")
    def _check_combination_of_keys(self) -> "Package":
        origins = [origin for origin in (self.require, self.path, self.url, self.git) if origin is not None]
        if len(origins) != 1:
            raise ValueError("a package needs exactly one of `require`, `path`, `url` and `git`. Give one")
        if self.ref and not self.git:
            raise ValueError("`ref` belongs to `git`. Remove it")
        if self.git and self.hashes:
            raise ValueError("a repository has no file to hash. Give a commit in `ref`")
        if self.require and (self.name or self.extras or self.marker):
            raise ValueError("`require` says its own name, extras and marker. Write it like name[extra]==1.2; MARKER")
        if (self.editable or self.subdirectory) and (self.require or self.is_wheel):
            raise ValueError("`editable` and `subdirectory` need a project's source. Give it with `git` or `path`")
        return self

    @property
    def is_wheel(self) -> bool:
        """Whether the entry is the path or URL of a wheel."""
        return self.file_location.endswith(".whl")

    @property
    def file_location(self) -> str:
        """The entry's path, or its URL without secrets. It is empty for `require` and `git`."""
        if self.url:
            return Url.parse(self.url).address
        return self.path or ""


class RequirementsFile(Written):
    file: Location
    source: Word | None = Field(None, alias="from")
    deps: bool = True

    @classmethod
    def from_shorthand(cls, text: str) -> Any:
        return {"file": text}
