"""What Slurm is asked for: the partition, the nodes and the cards."""

import os
import re
import shlex
from dataclasses import dataclass, replace

from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.apptainer.cards import CardAccess, reach_cards
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, DeviceAccess

OPTIONS_VARIABLE = "ENVBUILD_SLURM_OPTIONS"
_NAME = r"\w[\w.+-]*"


@dataclass(frozen=True)
class Selector:
    """A node has no labels, so --selector takes its name and its features."""

    # As Slurm writes a list of hosts.
    names: str | None = None
    features: tuple[str, ...] = ()

    @classmethod
    def of(cls, site: Site) -> "Selector":
        shapes = {"name": r"\w[\w.,\[\]-]*", "feature": r"\w[\w.:=+-]*(,\w[\w.:=+-]*)*"}
        for label, value in site.selector.items():
            if label not in shapes or not re.fullmatch(shapes[label], value, re.ASCII):
                hint = "Write name=gpu[01-08], or feature=a,b for nodes that have both features."
                raise BadInput("usage", f"Slurm cannot select nodes by '{label}={value}'.", hint)
        features = site.selector.get("feature")
        return cls(site.selector.get("name"), tuple(features.split(",")) if features else ())

    @property
    def feature_options(self) -> list[str]:
        return [f"--constraint={'&'.join(self.features)}"] if self.features else []


def partition_in(address: str) -> str | None:
    """None: the cluster's default one."""
    partition = address.removeprefix("slurm://") or os.environ.get("SBATCH_PARTITION")
    if partition and not re.fullmatch(rf"{_NAME}(,{_NAME})*", partition, re.ASCII):
        raise BadInput(
            "usage", f"'{partition}' is not the name of a partition.", "Write slurm:// or slurm://PARTITION."
        )
    return partition


def ask_for_cards(options: RunOptions, device_request: DeviceRequest, site: Site) -> DeviceAccess:
    device_access = reach_cards(options, device_request)
    if device_access.obstacle:
        return device_access
    access = device_access.access
    gres = site.resource or options.runners.slurm.gres
    if not gres and isinstance(access, CardAccess):
        return DeviceAccess(Access(), "the stack has no `run.runners.slurm.gres`, and no --resource was given")
    if not gres:
        return replace(device_access, notice="The stack uses no card, so none is asked for." if site.cards else None)
    if not re.fullmatch(rf"{_NAME}(:{_NAME})?", gres, re.ASCII):
        raise BadInput("usage", f"'{gres}' is not a gres.", "Write NAME or NAME:TYPE. --cards gives the number.")
    if isinstance(access, CardAccess):
        access = replace(access, chosen=())
    count, notice = site.card_count(device_request)
    return DeviceAccess(replace(access, resource=gres, cards=count), notice=notice)


def card_options(access: Access) -> list[str]:
    return [f"--gres={access.resource}:{access.cards}"] if access.resource else []


def site_options() -> list[str]:
    """For needs that sbatch has no variable for, such as --cpus-per-task."""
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
