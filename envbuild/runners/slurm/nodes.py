"""Lists a partition's nodes with sinfo, and tells whether enough of them are in service."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.runners.runner import Access, NotRunReason
from envbuild.runners.slurm.programs import read_table
from envbuild.runners.slurm.request import Selector

# sinfo puts * after the state of a node that does not respond.
_OUT_OF_SERVICE = re.compile(r"(down|drain|fail|future|inval).*|.*\*")
_NODES_IN_MESSAGE = 10


@dataclass(frozen=True)
class Node:
    name: str
    state: str
    # Why the node is out of service, or "none".
    reason: str
    # For example, `gpu:s5000:8(S:0-1),shard:32`.
    gres: str
    features: frozenset[str]
    # The partition's time limit for one job.
    max_minutes: int | None

    @property
    def is_in_service(self) -> bool:
        return not _OUT_OF_SERVICE.fullmatch(self.state)

    @property
    def status_text(self) -> str:
        state = self.state.replace("*", " and not responding")
        if self.reason == "none":
            return f"{self.name} is {state}"
        return f"{self.name} is {state}: {self.reason}"

    def has_cards(self, access: Access) -> bool:
        if not access.resource:
            return True
        # With the colons, `gpu` matches `gpu` and `gpu:s5000:8`, but not `gpu_memory:8`.
        return any(f"{entry}:".startswith(f"{access.resource}:") for entry in self.gres.split(","))


def list_nodes(partition: str | None, names: str | None = None) -> list[Node]:
    # Both --partition and --all show a hidden partition. sinfo refuses the two together.
    command = ["sinfo", "--Node", f"--partition={partition}" if partition else "--all"]
    if names:
        command.append(f"--nodes={names}")
    rows = read_table(command, ["%P", "%N", "%T", "%G", "%f", "%l", "%E"])
    # A node has one row for each partition that it is in.
    nodes = {}
    for row_partition, name, state, gres, features, limit, reason in rows:
        # sinfo marks the default partition with *.
        if partition or row_partition.endswith("*"):
            nodes[name] = Node(
                name=name,
                state=state,
                reason=reason,
                gres=gres,
                features=frozenset(features.split(",")),
                max_minutes=_parse_minutes(limit),
            )
    return list(nodes.values())


def select_nodes(partition: str | None, selector: Selector) -> list[Node]:
    return [node for node in list_nodes(partition, selector.names) if node.features.issuperset(selector.features)]


def _parse_minutes(limit: str) -> int | None:
    """Read a time limit of the form [DAYS-][HOURS:]MINUTES:SECONDS. Return None if there is no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not match:
        return None
    days, hours, minutes = (int(number or 0) for number in match.groups())
    return (days * 24 + hours) * 60 + minutes


def hold_up_by_outage(
    nodes: Sequence[Node], access: Access, node_name: str | None, node_count: int
) -> NotRunReason | None:
    """A reason if too many of the job's nodes are out of service. Slurm itself would keep the job queued."""
    if node_name:
        candidates = [node for node in nodes if node.name == node_name]
    else:
        candidates = [node for node in nodes if node.has_cards(access)]
    out_of_service = [node for node in candidates if not node.is_in_service]
    usable_count = len(candidates) - len(out_of_service)
    if not out_of_service or usable_count >= node_count:
        return None
    reason = "; ".join(node.status_text for node in out_of_service[:_NODES_IN_MESSAGE])
    remedy = "Run it again when the node is back in service. `sinfo -R` lists those that are not."
    could_run_without_cards = not node_name and sum(node.is_in_service for node in nodes) >= node_count
    return NotRunReason(reason, remedy, is_about_cards=could_run_without_cards)
