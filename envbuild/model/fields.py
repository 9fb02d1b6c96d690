"""The types of the values in matrix and stack files.

A validator's error is written as "cause. Fix", and whoever reports it splits it at the last full stop.
"""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, model_validator

from envbuild.model import versions
from envbuild.model.document import Document, Many
from envbuild.model.names import ImageName, axis_name
from envbuild.model.urls import Url, without_secrets

# `{{ sdk }}` or `{{ sdk.major }}`. The groups are the axis, and the part of its value.
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z][\w-]*)(?:\.(major|minor|full|lower|upper))?\s*\}\}")


class Written(Document):
    """A part of a file that people write. A key with no value is treated as absent."""

    # These keys are validated even when they have no value.
    never_absent: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = cls.from_shorthand(data)
        if not isinstance(data, dict):
            return data
        # An unknown key is kept, so that it is reported even when it has no value.
        known = {field.alias or name for name, field in cls.model_fields.items()}
        may_be_empty = known - set(cls.never_absent)
        return {key: value for key, value in data.items() if value is not None or key not in may_be_empty}

    @classmethod
    def from_shorthand(cls, text: str) -> Any:
        """A subclass that may be written as one string turns that string into its keys here."""
        return text


def _satisfies(is_valid: Callable[[str], object], problem: str, *, placeholders: bool = True) -> AfterValidator:
    """Make a validator. Text with placeholders is tried with sample values, and checked again for each cell."""

    def check(value: str) -> str:
        if is_valid(value):
            return value
        if placeholders and any(is_valid(PLACEHOLDER.sub(sample, value)) for sample in ("1", "3.1")):
            return value
        raise ValueError(f"{without_secrets(value)!r} {problem}")

    return AfterValidator(check)


def _like(pattern: str, problem: str, *, placeholders: bool = True) -> AfterValidator:
    return _satisfies(lambda text: re.fullmatch(pattern, text, re.ASCII), problem, placeholders=placeholders)


def with_sample_values(text: str) -> str:
    """Fill in the placeholders, so that the text's syntax can be checked before there is a cell."""
    return PLACEHOLDER.sub("1", text)


def _location(value: str) -> str:
    if is_url(value):
        _check_url(value)
    if len(value) > 4000 or any(len(part.encode()) > 255 for part in re.split(r"[/\\]", value)):
        raise ValueError("the path or URL is too long. Keep it to 4,000 characters, and each name in it to 255 bytes")
    if is_url(value):
        return value
    # The path may have been written on Windows.
    return value.replace("\\", "/")


def _check_url(value: str) -> None:
    url = with_sample_values(value)
    if Url.parse(url).login:
        raise ValueError(
            "the URL holds a credential. Put it in ~/.netrc, or in ENVBUILD_SOURCE_<NAME>_USERNAME and _PASSWORD"
        )
    if not _is_supported_url(url):
        raise ValueError(f"{without_secrets(value)!r} is not an http, https or file URL. Correct it, or give a path")


def _is_supported_url(url: str) -> bool:
    try:
        # This refuses a host with an unclosed bracket, or with a full-width colon.
        urlsplit(url)
    except ValueError:
        return False
    return bool(re.fullmatch(r"(https?|file)://[^\s\"'`\\]+", url))


def is_url(location: str) -> bool:
    return "://" in location


def is_package_file(entry: str) -> bool:
    """Tell whether an entry of `system` is a package file, and not a package name."""
    return entry.endswith((".deb", ".rpm"))


def _one_kind_of_file(entries: list[str]) -> list[str]:
    has_deb = any(entry.endswith(".deb") for entry in entries)
    has_rpm = any(entry.endswith(".rpm") for entry in entries)
    if has_deb and has_rpm:
        raise ValueError("no base installs both .deb and .rpm files. Give each kind to its own cells, in `overrides`")
    return entries


def _is_repository(text: str) -> bool:
    return ImageName.is_valid(text) and ImageName.parse(text).repository == text


def _is_port(text: str) -> bool:
    found = re.fullmatch(r"([1-9][0-9]{0,4})(/(tcp|udp|sctp))?", text)
    return found is not None and int(found[1]) <= 65535


def _selector(value: str) -> str:
    versions.clauses(value)
    return value


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"{value!r} is not a regular expression ({error}). Correct it") from None
    return value


def not_blank(value: Any) -> Any:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError("it is blank, which any output would match. Write what the command prints, in quotes")
    return value


def _no_axis_twice(data: Any) -> Any:
    if isinstance(data, dict) and len({axis_name(key) for key in data}) < len(data):
        raise ValueError("one axis is given twice, in two spellings. Keep one")
    return data


Line = Annotated[str, _like(r"[^\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]*", "holds a line break. Keep it to one line")]
Text = Annotated[Line, BeforeValidator(lambda value: "" if value is None else value)]
Command = Annotated[str, _like(r"(?s)(?=.*\S)[^\x00]+", "is empty. Write a shell command")]
Word = Annotated[str, _like(r"[A-Za-z0-9][\w.-]{0,63}", "is not a name. Use letters, digits, '.', '_' and '-'")]
Location = Annotated[Line, _like(r".+", "is empty. Give a path or a URL"), AfterValidator(_location)]
ImagePath = Annotated[Line, _like(r"/.*", "is not an absolute path. Begin it with /")]
Volume = Annotated[
    Line,
    _like(r"[^:]*", "is a mount. Give only the path in the image here, and mount it with `envbuild run -v`"),
    _like(r"/.*", "is not an absolute path. Begin it with /"),
    _like(r".*[^/. ].*(?<! )", "cannot be a volume. Give a folder below /, such as /data"),
]
Pattern = Annotated[str, AfterValidator(_pattern)]
Variable = Annotated[str, _like(r"[A-Za-z_]\w*", "is not a variable name. Use letters, digits and '_'")]
LabelName = Annotated[str, _like(r"\w[\w./-]*", "is not a label name. Write it like org.example.team")]
User = Annotated[str, _like(r"\w[\w.-]*(:\w[\w.-]*)?", "is not a user. Write NAME, UID or UID:GID")]
Port = Annotated[str, _satisfies(_is_port, "is not a port. Write a number up to 65535, like 8000 or 53/udp")]
Platform = Annotated[str, _like(r"linux/[a-z0-9]+", "is not a platform. Write linux/amd64 or linux/arm64")]
Python = Annotated[str, _like(r"3\.\d+(\.\d+)?|/[\w./+-]+", "is not a Python. Write 3.10, or an interpreter's path")]
Suite = Annotated[str, _like(r"[\w./][\w./-]*", "is not a suite. Write it like jammy, or ./ for a flat repository")]
Image = Annotated[str, _satisfies(ImageName.is_valid, "is not an image reference. Write it like registry/name:tag")]
Repository = Annotated[
    str,
    _satisfies(
        _is_repository,
        "is not an image repository. Use lower-case letters, digits, '.', '_' and '-', with no tag",
        placeholders=False,
    ),
]
SystemPackage = Annotated[
    Line,
    _like(
        r".+\.(deb|rpm)|[A-Za-z0-9][\w+.-]+(?<!-)(:[a-z0-9]+)?(=[\w.+~^:-]+\*?)?",
        "is not an OS package. Write NAME, NAME=VERSION, or the path of a .deb or .rpm",
    ),
    AfterValidator(_location),
]
SystemPackages = Annotated[Many[SystemPackage], AfterValidator(_one_kind_of_file)]
AxisName = Annotated[
    str,
    _like(r"[A-Za-z][\w-]{0,39}", "is not an axis name. Use letters, digits and '_'", placeholders=False),
    AfterValidator(axis_name),
]
AxisValue = Annotated[
    str,
    # `v2.9.0` is `2.9.0`.
    AfterValidator(lambda value: re.sub(r"^[vV](?=\d+\.\d)", "", value)),
    _like(
        r"[A-Za-z0-9][\w.+-]{0,63}",
        "is not an axis value. Give one exact value in letters, digits, '.', '_', '+' and '-'",
        placeholders=False,
    ),
]
Axes = Annotated[dict[AxisName, AxisValue], BeforeValidator(_no_axis_twice)]
AxisLists = Annotated[dict[AxisName, Many[AxisValue]], BeforeValidator(_no_axis_twice)]
# A condition on cells, such as `{sdk: ">=5", torch: [2.9, 2.11]}`.
When = Annotated[dict[AxisName, Many[Annotated[str, AfterValidator(_selector)]]], BeforeValidator(_no_axis_twice)]


def selects(when: Mapping[str, list[str]], axes: Mapping[str, str]) -> bool:
    """Tell whether a cell has every axis that `when` names, each with a value that matches one of the selectors."""
    for axis, selectors in when.items():
        value = axes.get(axis)
        if value is None or not any(versions.matches(value, selector) for selector in selectors):
            return False
    return True
