"""The parts of a stack that are copied into a manifest: how to run an image on the cards, and how to check it."""

from typing import Literal

from pydantic import Field

from envbuild.model import fields
from envbuild.model.document import Many
from envbuild.model.fields import AxisName, Command, ImagePath, Line, Pattern, Word, Written


class PlainDevices(Written):
    """How a container reaches the cards on an engine that has none of the stack's runtimes."""

    gpus: bool = Field(False, description="Docker's --gpus")
    nodes: Many[ImagePath] = Field([], description="Device nodes to add to those of the cards")
    mounts: Many[ImagePath] = Field([], description="Paths of the engine's host, mounted read-only where they exist")


class DeviceReader(Written):
    """How to read the driver version and the cards from the output of the vendor's tool."""

    run: Many[Command] = Field(description="Commands, tried in order until one lists a card")
    driver: Many[Pattern] = Field(description="The first group of the first match is the version")
    devices: Many[Pattern] = Field(description="The first pattern that matches gives one name per match")
    no_devices: Pattern | None = Field(None, description="Matches when the tool works and finds no card")
    models: dict[Pattern, Word] = Field({}, description="Maps a card's name to a value of the device axis")


class KubernetesOptions(Written):
    resource: Line | None = Field(None, description="The device plugin's name for a card, such as nvidia.com/gpu")
    resource_by_model: dict[Word, Line] = Field({}, description="The resource of each card model that has its own")
    runtime_class: Word | None = None


class PodmanOptions(Written):
    cdi_kind: Line | None = Field(None, description="The cards' kind in the host's CDI files, such as nvidia.com/gpu")


class ApptainerOptions(Written):
    """Apptainer does not use a vendor's runtime, so these keys list what that runtime would add."""

    card_nodes: Many[ImagePath] = Field([], description="Card nodes without the number; the first found is used")
    devices: Many[ImagePath] = Field([], description="More device nodes, bound where they exist")
    mounts: Many[ImagePath] = Field([], description="The driver's files, bound read-only if they exist; may hold *")
    nv: bool = Field(False, description="true: Apptainer's --nv adds the driver, and every card")
    visible: fields.Variable | None = Field(None, description="The variable that tells the framework which cards")


class SlurmOptions(Written):
    gres: Line | None = Field(None, description="The cards' generic resource, as NAME or NAME:TYPE")
    cards_from: fields.Variable | None = Field(None, description="A job's variable that lists its cards by number")


class RunnerOptions(Written):
    """How runners other than Docker ask for cards. Sites differ, so flags override these settings."""

    kubernetes: KubernetesOptions = Field(default_factory=KubernetesOptions)
    podman: PodmanOptions = Field(default_factory=PodmanOptions)
    apptainer: ApptainerOptions = Field(default_factory=ApptainerOptions)
    slurm: SlurmOptions = Field(default_factory=SlurmOptions)


class RunOptions(Written):
    runtimes: Many[Word] = Field([], description="Container runtimes; the first that the engine has is used")
    select: fields.Variable | None = Field(None, description="The variable that tells the runtime which cards")
    card_node: ImagePath | None = Field(None, description="The path of a card's device node, without its number")
    env: dict[fields.Variable, fields.Text] = {}
    shm_size: Word | None = None
    exclusive: bool = Field(False, description="true: a card serves one container at a time")
    without_runtime: PlainDevices | None = None
    reader: DeviceReader | None = None
    runners: RunnerOptions = Field(default_factory=RunnerOptions)


class VersionReader(Written):
    run: Command
    pattern: Pattern


class Toolchain(Written):
    axis: AxisName = Field(description="The axis that the SDK's version must match")
    run: Command | None = Field(None, description="Proves that the compiler starts")
    expect: Pattern | None = None
    version: Many[VersionReader] = Field(description="Tried in order")


class Kernel(Written):
    """A program that prints `sum=N`, the sum of 2i + 1 for i below its argument, computed on the card."""

    file: Word
    source: str
    build: Command = Field(description="Makes ./kernel")


class Framework(Written):
    probe: Literal["torch", "mindspore"]
    axes: Many[AxisName] = Field([], description="A cell with any of these axes uses this framework")
    always: bool = Field(False, description="true: a cell that names no framework uses this one too")
    device: Word
    imports: Many[Word] = Field([], description="Modules to import, which register the device")
    backend: Word | None = Field(None, description="The torch.distributed backend, for collectives")
    tf32_switches: Many[Word] = Field([], description="Parts of torch.backends with an allow_tf32, beside matmul's")
    tolerance: float = Field(1e-4, gt=0, lt=0.03, description="Largest error of matmul, relative to the largest value")


class KnownError(Written):
    pattern: Pattern
    cause: Line
    remedy: Line
    status: Literal["failed", "not-run"] = Field("failed", description="not-run: the host is at fault, not the image")
    wrapper: bool = Field(False, description="true: it wraps other errors, and is used only if no other matches")
