"""What sinfo says of a partition's nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.runners.runner import Access, HoldUp
from envbuild.runners.slurm.programs import table
from envbuild.runners.slurm.request import Selector

# sinfo ends a state with * where the node does not respond.
_OUT_OF_SERVICE = re.compile(r"(down|drain|fail|future|inval).*|.*\*")


@dataclass(frozen=True)
class Node:
    name: str
    state: str
    reason: str
    # As in `gpu:s5000:8(S:0-1),shard:32`.
    gres: str
    features: frozenset[str]
    # The partition's limit for a job.
    most_minutes: int | None

    @property
    def is_in_service(self) -> bool:
        return not _OUT_OF_SERVICE.fullmatch(self.state)

    @property
    def trouble(self) -> str:
        state = self.state.replace("*", " and not responding")
        return f"{self.name} is {state}" if self.reason == "none" else f"{self.name} is {state}: {self.reason}"

    def has_cards(self, access: Access) -> bool:
        if not access.resource:
            return True
        return any(f"{entry}:".startswith(f"{access.resource}:") for entry in self.gres.split(","))


def list_nodes(partition: str | None, names: str | None = None) -> list[Node]:
    # Either one shows a hidden partition, and sinfo refuses the two together.
    command = ["sinfo", "--Node", f"--partition={partition}" if partition else "--all"]
    if names:
        command.append(f"--nodes={names}")
    rows = table(command, ["%P", "%N", "%T", "%G", "%f", "%l", "%E"])
    nodes = {}
    for its_partition, name, state, gres, features, limit, reason in rows:
        # sinfo marks the default partition with *.
        if partition or its_partition.endswith("*"):
            nodes[name] = Node(name, state, reason, gres, frozenset(features.split(",")), _minutes(limit))
    return list(nodes.values())


def select_nodes(partition: str | None, selector: Selector) -> list[Node]:
    return [node for node in list_nodes(partition, selector.names) if node.features.issuperset(selector.features)]


def _minutes(limit: str) -> int | None:
    """From [DAYS-][HOURS:]MINUTES:SECONDS. None where there is no limit."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not found:
        return None
    days, hours, minutes = (int(number or 0) for number in found.groups())
    return (days * 24 + hours) * 60 + minutes


def out_of_service(nodes: Sequence[Node], access: Access, wanted: str | None, count: int) -> HoldUp | None:
    """Slurm would queue such a job until an administrator acts."""
    if wanted:
        candidates = [node for node in nodes if node.name == wanted]
    else:
        candidates = [node for node in nodes if node.has_cards(access)]
    troubles = [node.trouble for node in candidates if not node.is_in_service]
    if not troubles or len(candidates) - len(troubles) >= count:
        return None
    others_could_serve = not wanted and sum(node.is_in_service for node in nodes) >= count
    remedy = "Run it again when the node is back in service. `sinfo -R` lists those that are not."
    return HoldUp("; ".join(troubles[:10]), remedy, is_about_cards=others_could_serve)
