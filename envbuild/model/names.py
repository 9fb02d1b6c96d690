"""Names of packages, axes, cells and images."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from envbuild.errors import BadInput
from envbuild.model.typos import closest_name
from envbuild.model.urls import Url, without_secrets

_PATH_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<registry>localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    rf"(?P<path>{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_PERMANENT_TAG = re.compile(r".*-([0-9a-f]{12})")
_MOST_CHOICES_SHOWN = 40
RECORD_TAG_PREFIX = "envbuild-"
ENVIRONMENT = "/envbuild"
ENVIRONMENT_PYTHON = f"{ENVIRONMENT}/bin/python"


def package_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text).lower()


def axis_name(text: str) -> str:
    return text.replace("-", "_").lower()


def cell_name(axes: Mapping[str, str]) -> str:
    return "-".join(f"{axis}{value}" for axis, value in sorted(axes.items())) or "default"


def slug(text: str) -> str:
    """Safe as a file name, in a Dockerfile and in a shell."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)


def permanent_tag(cell: str, manifest_id: str) -> str:
    return f"{slug(cell)[:115]}-{manifest_id[:12]}"


def id_in_tag(tag: str) -> str | None:
    found = _PERMANENT_TAG.fullmatch(tag)
    return found[1] if found else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return the fix for an unknown name, with no full stop: the known name that is close, or else all known names."""
    choices = sorted(known)
    if not choices:
        return "Remove it"
    closest = closest_name(word, choices)
    if closest:
        return f"Did you mean '{closest}'? If so, correct the spelling"
    listed = ", ".join(choices[:_MOST_CHOICES_SHOWN])
    if len(choices) > _MOST_CHOICES_SHOWN:
        listed += f", and {len(choices) - _MOST_CHOICES_SHOWN} more"
    return f"Use one of: {listed}"


@dataclass(frozen=True)
class ImageName:
    registry: str | None
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def is_valid(cls, text: str) -> bool:
        return len(text) < 450 and not text.startswith("-") and bool(_REFERENCE.fullmatch(text))

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        found = _REFERENCE.fullmatch(text) if cls.is_valid(text) else None
        if not found:
            if Url.parse(text if "://" in text else f"://{text}").login and "@sha256:" not in text:
                raise BadInput("bad-reference", "An image reference may not hold a password.", "Use `docker login`.")
            hint = "Write it like train:prod or registry.example.com/team/train:prod, in lower case before the colon."
            raise BadInput("bad-reference", f"'{without_secrets(text)}' is not an image reference.", hint)
        return cls(**found.groupdict())

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}" if self.registry else self.path

    def tagged(self, tag: str) -> "ImageName":
        return replace(self, tag=tag, digest=None)

    def in_full(self) -> "ImageName":
        """With the registry and the folder that Docker assumes."""
        registry = self.registry or "docker.io"
        is_official = registry == "docker.io" and "/" not in self.path
        return replace(self, registry=registry, path=f"library/{self.path}" if is_official else self.path)

    def through(self, mirrors: Mapping[str, str]) -> "ImageName":
        """The same image at its registry's mirror, if it has one."""
        full = self.in_full()
        mirror = mirrors.get(full.registry or "")
        if not mirror:
            return self
        return replace(ImageName.parse(f"{mirror}/{full.path}"), tag=self.tag, digest=self.digest)

    def __str__(self) -> str:
        return self.repository + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def channel_name(text: str) -> ImageName:
    name = ImageName.parse(text)
    if not name.tag or name.digest:
        raise BadInput("bad-channel", f"'{text}' is not a channel.", "A channel is NAME:TAG, such as train:prod.")
    if id_in_tag(name.tag) or name.tag.startswith(RECORD_TAG_PREFIX) or name.path.startswith(RECORD_TAG_PREFIX):
        message = f"'{text}' has the shape of envbuild's own permanent tags, which no channel may take."
        raise BadInput("bad-channel", message, f"Choose a tag such as {name.repository}:prod.")
    return name
