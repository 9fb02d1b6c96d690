"""The keys that say what goes into a cell's image. Matrices, overrides and stacks all use them."""

import shlex
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from envbuild.model import fields
from envbuild.model.document import Many, Sha256
from envbuild.model.fields import Command, Line, Location, Word, Written
from envbuild.model.packages import Package, Requirement, RequirementsFile

# The names of envbuild's own checks. The second group runs only with `test --full`.
STOCK_CHECKS = ("pins", "toolchain", "import", "matmul", "train-step")
FULL_CHECKS = ("compile", "amp", "collectives", "p2p")
ACCEPT_CHECK = "accept"


def _split_command(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


# A command line, as a list of words or as one string.
Words = Annotated[list[str], BeforeValidator(_split_command, json_schema_input_type=list[str] | str)]


class Archive(Written):
    file: Location = Field(description="A tar archive or installer: a path, which may hold *, or a URL")
    install: Command = Field(description="The command to run in the unpacked archive")
    sha256: Sha256 | None = None
    source: Word | None = Field(None, alias="from", description="The source that `file` is relative to")


class AptRepository(Written):
    url: Location
    suite: fields.Suite = "./"
    components: Many[Word] = []
    key: Location | None = Field(None, description="A signing key, or a .deb that holds one")
    trusted: bool = Field(False, description="true accepts a repository with no signature")
    name: Word | None = Field(None, description="A source of this name replaces `url`")


class Apt(Written):
    mirror: Location | None = Field(None, description="Replaces the distribution's own archive")
    repos: Many[AptRepository] = []


class DnfRepository(Written):
    url: Location = Field(description="The folder that holds repodata/; dnf fills in $basearch and $releasever")
    key: Location | None = Field(None, description="The key that signs its packages")
    trusted: bool = Field(False, description="true accepts packages with no signature")
    name: Word | None = Field(None, description="A source of this name replaces `url`")


class Dnf(Written):
    mirror: Location | None = Field(None, description="Replaces the distribution's own archive")
    repos: Many[DnfRepository] = []


class Check(Written):
    never_absent = ("expect",)

    name: Word
    run: Command | None = None
    expect: Annotated[str | None, BeforeValidator(fields.not_blank)] = Field(
        None, description="Text that the command must print"
    )
    testinfra: Location | None = Field(None, description="A pytest-testinfra file; it runs on the host")
    timeout: float | None = Field(None, gt=0, le=86400, description="Seconds")
    device: bool = Field(True, description="false lets the check run on a host with no card")

    @model_validator(mode="after")
    def _one_kind(self) -> "Check":
        has_run = self.run is not None
        has_testinfra = self.testinfra is not None
        if self.name in (*STOCK_CHECKS, *FULL_CHECKS, ACCEPT_CHECK):
            if has_run or has_testinfra:
                raise ValueError(f"'{self.name}' is one of envbuild's own checks. Rename yours, or set only `timeout`")
        elif has_run == has_testinfra:
            raise ValueError("a check needs exactly one of `run` and `testinfra`. Give one")
        return self


class Settings(Written):
    base: fields.Image | None = Field(None, description="The base image; its SDK is checked, and none is installed")
    sdk_from: Word | None = Field(None, description="Which of the stack's recipes installs the SDK, or `none`")
    platform: fields.Platform | None = None
    python: fields.Python | None = Field(None, description="A version, or the path of an interpreter in the base")
    sources: dict[Word, Location] = Field({}, description="Index URLs or folders, by name")
    apt: Apt = Field(default_factory=Apt)
    dnf: Dnf = Field(default_factory=Dnf)
    system: fields.SystemPackages = []
    archives: Many[Archive] = []
    activate: Many[fields.ImagePath] = Field([], description="Scripts whose variables become the image's own")
    pre_install: Many[Command] = Field([], description="Steps before any build from source, with no network")
    packages: Many[Package] = []
    constraints: Many[Requirement] = Field([], description="Limits on packages, which do not install them")
    requirements: Many[RequirementsFile] = []
    remove: Many[Word] = Field(
        [], description="Python packages that are never installed, and are taken out of the base"
    )
    build_env: dict[fields.Variable, fields.Text] = Field({}, description="Variables for build steps only")
    files: dict[Location, fields.ImagePath] = {}
    post_install: Many[Command] = Field([], description="Last steps, with no network")
    env: dict[fields.Variable, fields.Text] = {}
    entrypoint: Words | None = None
    cmd: Words | None = None
    workdir: fields.ImagePath | None = None
    user: fields.User | None = None
    labels: dict[fields.LabelName, fields.Text] = {}
    expose: Many[fields.Port] = Field([], description="Ports, such as 8000 or 53/udp")
    volumes: Many[fields.Volume] = Field([], description="Paths that are volumes")
    framework: Literal["none"] | None = Field(None, description="`none` makes an image with the SDK alone")
    checks: Many[Check] = []


class StackSettings(Settings):
    """A cell's settings, with the keys that only a stack may set."""

    activate_if_present: Many[fields.ImagePath] = Field(
        [], description="Like `activate`, but a missing script is skipped"
    )
    prefer_builds: Many[Line] = Field([], description="Local version labels of the stack's packages, best first")
    refuse_builds: Many[Line] = Field([], description="Local version labels to refuse, unless they are preferred")
    draft_pins: dict[Word, Line] = Field({}, description="Full versions that are known to exist, for drafts")
    paired_driver: Line | None = Field(None, description="Any other driver version gives a warning")
    minimum_driver: Line | None = Field(None, description="An older driver gives a warning")
