"""What a command's flags ask of a runner."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.errors import BadInput


@dataclass(frozen=True)
class DeviceRequest:
    """--runtime and --devices."""

    runtime: str | None = None
    devices: str = "all"

    def __post_init__(self) -> None:
        is_list = re.fullmatch(r"\w[\w-]*(,\w[\w-]*)*", self.devices, re.ASCII)
        if not is_list or not (self.chosen or self.devices == "all"):
            raise BadInput("bad-devices", f"--devices '{self.devices}' names no cards.", "Write all, 0 or 0,1.")

    @property
    def chosen(self) -> list[str]:
        """With ranges such as 0-3 written out. Empty for `all`."""
        cards: list[str] = []
        for part in self.devices.split(",") if self.devices != "all" else ():
            if span := re.fullmatch(r"(\d{1,3})-(\d{1,3})", part):
                cards += map(str, range(int(span[1]), int(span[2]) + 1))
            else:
                cards.append(part)
        return cards


@dataclass(frozen=True)
class Site:
    """What differs from one cluster or host to the next. Each field is a flag of the same name."""

    resource: str | None = None
    cards: int | None = None
    selector: Mapping[str, str] = field(default_factory=dict)
    pod_template: Path | None = None
    # How many seconds a job may wait for free cards.
    wait: float | None = None

    @property
    def flags(self) -> list[str]:
        """Those that were given."""
        given = (name for name, value in vars(self).items() if value not in (None, {}))
        return [f"--{name.replace('_', '-')}" for name in given]

    def card_count(self, device_request: DeviceRequest) -> tuple[int, str | None]:
        """How many cards to ask a scheduler for, and a notice if particular ones were named."""
        count = self.cards or len(device_request.chosen) or 1
        if device_request.chosen:
            return (
                count,
                f"The scheduler chooses the cards, so it is asked for any {count}, not for {device_request.devices}.",
            )
        return count, None
