"""One line of a report by `doctor` or `verify`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    remedy: str = ""
