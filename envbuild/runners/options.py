"""The flags that choose cards and nodes, as values that runners take."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.errors import BadInput


@dataclass(frozen=True)
class DeviceRequest:
    """The values of --runtime and --devices."""

    runtime: str | None = None
    devices: str = "all"

    def __post_init__(self) -> None:
        if self.devices == "all":
            return
        is_list = re.fullmatch(r"\w[\w-]*(,\w[\w-]*)*", self.devices, re.ASCII)
        if not is_list or not self.chosen:
            raise BadInput("bad-devices", f"--devices '{self.devices}' names no cards.", "Write all, 0 or 0,1.")

    @property
    def chosen(self) -> list[str]:
        """The cards that --devices names, with ranges such as 0-3 written out. For `all`, the list is empty."""
        if self.devices == "all":
            return []
        cards: list[str] = []
        for part in self.devices.split(","):
            if span := re.fullmatch(r"(\d{1,3})-(\d{1,3})", part):
                first, last = int(span[1]), int(span[2])
                cards += [str(number) for number in range(first, last + 1)]
            else:
                cards.append(part)
        return cards


@dataclass(frozen=True)
class Site:
    """The settings that differ from one cluster or host to the next. Each field is a flag of the same name."""

    resource: str | None = None
    cards: int | None = None
    selector: Mapping[str, str] = field(default_factory=dict)
    pod_template: Path | None = None
    # How many seconds a job may wait for free cards.
    wait: float | None = None

    @property
    def flags(self) -> list[str]:
        """The flags that the user gave."""
        names = [name for name, value in vars(self).items() if value not in (None, {})]
        return [f"--{name.replace('_', '-')}" for name in names]

    def card_count(self, device_request: DeviceRequest) -> tuple[int, str | None]:
        """How many cards to ask a scheduler for, and a warning if --devices names particular cards."""
        if not device_request.chosen:
            return self.cards or 1, None
        count = self.cards or len(device_request.chosen)
        notice = f"The scheduler chooses the cards, so it is asked for any {count}, not for {device_request.devices}."
        return count, notice
