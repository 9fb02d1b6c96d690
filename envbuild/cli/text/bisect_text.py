"""What bisect prints."""

from envbuild.cli.text.parts import changes_table
from envbuild.display.text import Table, Text
from envbuild.results import BisectResult

_MAX_WITH_FOUNDATION = 20


def bisect(result: BisectResult) -> Text:
    rows = [(step.number, step.purpose, step.environment, step.result, step.detail) for step in result.steps]
    text: Text = [Table(("step", "for", "environment", "result", "detail"), rows), f"Logs: {result.logs}"]
    if result.suspects:
        text += ["The search stopped at these changes:", changes_table(result.suspects)]
    if result.pins_yaml is not None:
        text += [*_causes(result), *_with_foundation(result), _about_pins(result), result.pins_yaml]
    return text


def _causes(result: BisectResult) -> Text:
    headline = "This change breaks GOOD:" if len(result.culprits) == 1 else "Together, these changes break GOOD:"
    text: Text = [headline, changes_table(result.culprits)]
    for cause in result.other_causes:
        text += ["GOOD also breaks with:", changes_table(cause)]
    return text


def _with_foundation(result: BisectResult) -> Text:
    is_involved = any(change.kind == "foundation" for change in result.held_back + result.culprits)
    if not (is_involved and result.with_foundation):
        return []
    shown = result.with_foundation[:_MAX_WITH_FOUNDATION]
    return [f"With the foundation come these ({len(shown)} of {len(result.with_foundation)}):", changes_table(shown)]


def _about_pins(result: BisectResult) -> str:
    kept = len(result.changes) - len(result.held_back)
    proof = "They passed" if result.pins_tested else "They are NOT tested"
    return f"These lines for BAD's matrix keep {kept} of its {len(result.changes)} changes. {proof}:"
