"""Reads the partition, the nodes and the cards that Slurm is asked for, from flags and variables."""

import os
import re
import shlex
from dataclasses import dataclass, replace

from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.apptainer.cards import CardAccess, apptainer_device_access
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, DeviceAccess

OPTIONS_VARIABLE = "ENVBUILD_SLURM_OPTIONS"
_NAME = r"\w[\w.+-]*"
# The labels that --selector takes, each with the pattern of its value.
_SELECTOR_PATTERNS = {"name": r"\w[\w.,\[\]-]*", "feature": r"\w[\w.:=+-]*(,\w[\w.:=+-]*)*"}


@dataclass(frozen=True)
class Selector:
    """The value of --selector. A Slurm node has no labels, so nodes are selected by name and by feature."""

    # A host list in Slurm's form, such as gpu[01-08].
    names: str | None = None
    features: tuple[str, ...] = ()

    @classmethod
    def of(cls, site: Site) -> "Selector":
        for label, value in site.selector.items():
            pattern = _SELECTOR_PATTERNS.get(label)
            if not pattern or not re.fullmatch(pattern, value, re.ASCII):
                hint = "Write name=gpu[01-08], or feature=a,b for nodes that have both features."
                raise BadInput("usage", f"Slurm cannot select nodes by '{label}={value}'.", hint)
        features = site.selector.get("feature")
        return cls(names=site.selector.get("name"), features=tuple(features.split(",")) if features else ())

    @property
    def feature_options(self) -> list[str]:
        return [f"--constraint={'&'.join(self.features)}"] if self.features else []


def parse_partition(address: str) -> str | None:
    """The partition that the address or SBATCH_PARTITION names. None means the cluster's default partition."""
    partition = address.removeprefix("slurm://") or os.environ.get("SBATCH_PARTITION")
    if partition and not re.fullmatch(rf"{_NAME}(,{_NAME})*", partition, re.ASCII):
        hint = "Write slurm:// or slurm://PARTITION."
        raise BadInput("usage", f"'{partition}' is not the name of a partition.", hint)
    return partition


def ask_for_cards(options: RunOptions, device_request: DeviceRequest, site: Site) -> DeviceAccess:
    """How a job gets its cards: as under Apptainer, after Slurm has been asked for them as a gres."""
    device_access = apptainer_device_access(options, device_request)
    if device_access.obstacle:
        return device_access
    access = device_access.access
    gres = site.resource or options.runners.slurm.gres
    if not gres and isinstance(access, CardAccess):
        obstacle = "the stack has no `run.runners.slurm.gres`, and no --resource was given"
        return DeviceAccess(Access(), obstacle=obstacle)
    if not gres and site.cards:
        return replace(device_access, notice="The stack uses no card, so none is asked for.")
    if not gres:
        return device_access
    if not re.fullmatch(rf"{_NAME}(:{_NAME})?", gres, re.ASCII):
        raise BadInput("usage", f"'{gres}' is not a gres.", "Write NAME or NAME:TYPE. --cards gives the number.")
    if isinstance(access, CardAccess):
        # Slurm chooses the cards. --devices only says how many.
        access = replace(access, chosen=())
    count, notice = site.card_count(device_request)
    return DeviceAccess(replace(access, resource=gres, cards=count), notice=notice)


def card_options(access: Access) -> list[str]:
    return [f"--gres={access.resource}:{access.cards}"] if access.resource else []


def site_options() -> list[str]:
    """The options in ENVBUILD_SLURM_OPTIONS: those that sbatch has no variable for, such as --cpus-per-task."""
    try:
        options = shlex.split(os.environ.get(OPTIONS_VARIABLE, ""))
    except ValueError as error:
        raise BadInput("usage", f"{OPTIONS_VARIABLE} cannot be read: {error}.", "Correct its quotes.") from None
    for option in options:
        # sbatch would take any other word for the script.
        if not option.startswith("--"):
            hint = "Write long options, each as one word: --mem=32G."
            raise BadInput("usage", f"{OPTIONS_VARIABLE} holds '{option}'.", hint)
    return options
