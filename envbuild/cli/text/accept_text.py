"""What accept prints."""

from envbuild.display.text import Table, Text
from envbuild.results import AcceptResult, Group

_HEADING = ("group", "samples/s", "slowdown (90% interval)", "device s", "data wait s", "nans", "output difference")


def accept(result: AcceptResult) -> Text:
    closing = [f"Verdict: {result.verdict}", *result.reasons, f"Sheet: {result.report}", f"Logs: {result.logs}"]
    return [Table(_HEADING, map(_row, result.groups)), "\n".join(closing)]


def _row(group: Group) -> list[object]:
    return [
        f"{group.number} {group.name}",
        _throughput(group),
        _slowdown(group),
        _number(group.device_seconds, ".2f"),
        _number(group.data_seconds, ".2f"),
        group.nans,
        _number(group.output_difference, ".1e"),
    ]


def _throughput(group: Group) -> str | None:
    if not group.throughput:
        return None
    return f"{group.throughput.middle:.0f} ± {group.throughput.stdev:.0f}"


def _slowdown(group: Group) -> str | None:
    percent = group.slowdown_percent
    # Group 1 is what the others are compared with.
    if not percent or group.number == 1:
        return None
    return f"{percent.middle:.1f}% ({percent.low:.1f} to {percent.high:.1f})"


def _number(value: float | None, spec: str) -> str | None:
    return None if value is None else format(value, spec)
