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
_LONGEST_REFERENCE = 449
# A tag has at most 128 characters, and 13 of them go to the manifest's id.
_LONGEST_CELL_IN_TAG = 115
_MAX_CHOICES_SHOWN = 40

# envbuild keeps its own records in a registry under tags that begin like this.
RECORD_TAG_PREFIX = "envbuild-"
# The folder of envbuild's Python environment inside a container.
ENVIRONMENT = "/envbuild"
ENVIRONMENT_PYTHON = f"{ENVIRONMENT}/bin/python"


def package_name(text: str) -> str:
    """Normalize a package's name as pip does: `Torch_MUSA` is `torch-musa`."""
    return re.sub(r"[-_.]+", "-", text).lower()


def axis_name(text: str) -> str:
    return text.replace("-", "_").lower()


def cell_name(axes: Mapping[str, str]) -> str:
    return "-".join(f"{axis}{value}" for axis, value in sorted(axes.items())) or "default"


def slug(text: str) -> str:
    """Make the text safe to use as a file name, in a Dockerfile and in a shell."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)


def permanent_tag(cell: str, manifest_id: str) -> str:
    """Return the tag that always names this one environment, unlike a channel's tag, which moves."""
    return f"{slug(cell)[:_LONGEST_CELL_IN_TAG]}-{manifest_id[:12]}"


def id_in_tag(tag: str) -> str | None:
    """Return the short manifest id at the end of a permanent tag, or None for any other tag."""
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
    listed = ", ".join(choices[:_MAX_CHOICES_SHOWN])
    if len(choices) > _MAX_CHOICES_SHOWN:
        listed += f", and {len(choices) - _MAX_CHOICES_SHOWN} more"
    return f"Use one of: {listed}"


@dataclass(frozen=True)
class ImageName:
    """An image reference, such as `registry.example.com/team/train:prod`, in its parts."""

    registry: str | None
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def is_valid(cls, text: str) -> bool:
        return len(text) <= _LONGEST_REFERENCE and not text.startswith("-") and bool(_REFERENCE.fullmatch(text))

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        if not cls.is_valid(text):
            raise _bad_reference(text)
        found = _REFERENCE.fullmatch(text)
        assert found
        return cls(**found.groupdict())

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}" if self.registry else self.path

    def tagged(self, tag: str) -> "ImageName":
        return replace(self, tag=tag, digest=None)

    def in_full(self) -> "ImageName":
        """Add the parts that Docker assumes: `ubuntu` is `docker.io/library/ubuntu`."""
        registry = self.registry or "docker.io"
        is_official = registry == "docker.io" and "/" not in self.path
        return replace(self, registry=registry, path=f"library/{self.path}" if is_official else self.path)

    def through(self, mirrors: Mapping[str, str]) -> "ImageName":
        """Return the image's name at the mirror of its registry. With no such mirror, the name is unchanged."""
        full = self.in_full()
        mirror = mirrors.get(full.registry or "")
        if not mirror:
            return self
        return replace(ImageName.parse(f"{mirror}/{full.path}"), tag=self.tag, digest=self.digest)

    def __str__(self) -> str:
        text = self.repository
        if self.tag:
            text += f":{self.tag}"
        if self.digest:
            text += f"@{self.digest}"
        return text


def _bad_reference(text: str) -> BadInput:
    url = Url.parse(text if "://" in text else f"://{text}")
    if re.fullmatch(r"[\w./-]+@[\w.+-]+", text):
        # The text is not repeated, because a token before a host has the same shape.
        hint = "A channel is NAME:TAG, such as train:prod. NAME@CELL is a REF: check the order of the arguments."
        return BadInput("bad-reference", "An image reference may have '@' only before a digest.", hint)
    # `name:tag@sha256:...` has the same shape as `user:password@host`.
    if url.login and "@sha256:" not in text:
        return BadInput("bad-reference", "An image reference may not hold a password.", "Use `docker login`.")
    hint = "Write it like train:prod or registry.example.com/team/train:prod, in lower case before the colon."
    return BadInput("bad-reference", f"'{without_secrets(text)}' is not an image reference.", hint)


def channel_name(text: str) -> ImageName:
    """Parse a channel, which is NAME:TAG. The shapes of envbuild's own tags are refused."""
    name = ImageName.parse(text)
    if not name.tag or name.digest:
        raise BadInput("bad-channel", f"'{text}' is not a channel.", "A channel is NAME:TAG, such as train:prod.")
    if id_in_tag(name.tag) or name.tag.startswith(RECORD_TAG_PREFIX) or name.path.startswith(RECORD_TAG_PREFIX):
        message = f"'{text}' has the shape of envbuild's own permanent tags, which no channel may take."
        raise BadInput("bad-channel", message, f"Choose a tag such as {name.repository}:prod.")
    return name
