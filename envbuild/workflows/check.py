"""check, init and `render --draft`: all that needs no engine and no network."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild import files
from envbuild.errors import BadInput, EnvbuildError, Refused
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model.matrix import Matrix
from envbuild.model.stack import Stack
from envbuild.packages.input_check import check_inputs
from envbuild.progress import Progress
from envbuild.resources import DATA
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.rendering.outcome import CellOutcome, outcomes_for, overall_error

SCHEMAS: dict[str, type[Matrix] | type[Stack]] = {"matrix": Matrix, "stack": Stack}
_MATRICES = DATA / "matrices"


def check(
    path: Path, only: Sequence[str], *, strict: bool, sources: Mapping[str, str] | None = None
) -> tuple[list[CellOutcome], EnvbuildError | None]:
    matrix = load_matrix(path, sources)
    outcomes = outcomes_for(matrix, only)
    findings = check_inputs(matrix, [outcome.spec for outcome in outcomes if outcome.is_going])
    for outcome in outcomes:
        if found := findings.get(outcome.cell.name):
            outcome.error = found.refusal
            outcome.cell.notes = [*outcome.cell.notes, *found.notes]
        if strict and not outcome.error and outcome.cell.verdict == "unverified":
            hint = "--strict allows only supported cells. Exclude it, or vouch for it in `rules`."
            outcome.error = Refused("unverified", outcome.cell.reasons[0].text, hint)
    return outcomes, overall_error([(outcome.cell.name, outcome.error) for outcome in outcomes])


def draft(
    path: Path, only: Sequence[str], sources: Mapping[str, str], out: Path, progress: Progress
) -> tuple[LoadedMatrix, list[CellOutcome]]:
    from envbuild.buildkit.dockerfile import write_dockerfile
    from envbuild.images.draft import render_draft

    matrix = load_matrix(path, sources)
    outcomes = outcomes_for(matrix, only)
    files.mark_as_output(matrix.folder_in(out))
    for outcome in outcomes:
        if outcome.is_going:
            try:
                text = render_draft(outcome.spec)
            except Refused as error:
                outcome.fail(error)
                continue
            outcome.status, outcome.context = "rendered", path.absolute().parent
            outcome.dockerfile = _draft_path(matrix.folder_in(out) / outcome.cell.name, progress)
            write_dockerfile(outcome.dockerfile, text)
    return matrix, outcomes


def _draft_path(folder: Path, progress: Progress) -> Path:
    dockerfile = folder / "Dockerfile"
    if not dockerfile.exists() or dockerfile.read_bytes().startswith(b"# DRAFT"):
        return dockerfile
    beside = folder / "Dockerfile.draft"
    progress.warn(f"{dockerfile} is not a draft, and was left alone. The draft is {beside}.")
    return beside


def schema(kind: str) -> dict[str, object]:
    if kind not in SCHEMAS:
        raise BadInput("unknown-schema", f"There is no schema '{kind}'.", f"Use one of: {', '.join(SCHEMAS)}.")
    document = SCHEMAS[kind].model_json_schema(by_alias=True)
    anchors: dict[str, object] = {"patternProperties": {"^x-": {}}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_as_typed(document), **anchors}


def _as_typed(part: object) -> dict[str, object]:
    """Editors read `2.11` as a number, where envbuild reads text; and each model with a shorthand takes a string."""
    assert isinstance(part, dict)
    loosened = {
        key: _as_typed(value)
        if isinstance(value, dict)
        else [_as_typed(item) if isinstance(item, dict) else item for item in value]
        if isinstance(value, list)
        else value
        for key, value in part.items()
    }
    if part.get("type") == "string":
        loosened["type"] = ["string", "number", "boolean"]
    if part.get("title") in ("Package", "RequirementsFile") and part.get("type") == "object":
        loosened["type"] = ["object", "string"]
    return loosened


def example_names() -> list[str]:
    return sorted(path.stem for path in _MATRICES.glob("*.yaml"))


def init_from_example(name: str, path: Path) -> list[Path]:
    names = example_names()
    known = name.lower().replace("_", "-")
    if known not in names:
        raise BadInput("unknown-example", f"There is no example '{name}'.", f"Use one of: {', '.join(names)}.")
    return _write_starter(path, (_MATRICES / f"{known}.yaml").read_text(encoding="utf-8"))


def init(stack_name: str, path: Path) -> list[Path]:
    stack = load_stack(stack_name)
    if stack_name.lower() in shipped_names():
        lines = (_MATRICES / f"{stack.starter}.yaml").read_text(encoding="utf-8").splitlines(keepends=True)
        body = "".join("name: train\n" if line.startswith("name:") else line for line in lines)
    else:
        location = json.dumps(
            Path(stack_name).absolute().as_posix() if path.parent != Path() else stack_name, ensure_ascii=False
        )
        body = f"format: 1\nname: train\nstack: {location}\n\n# axes:\n" + "".join(
            f"#   {axis}: []\n" for axis in stack.axes
        )
    other_keys = (DATA / "templates" / "starter-keys.yaml").read_text(encoding="utf-8")
    return _write_starter(path, f"{body}\n{other_keys}")


def _write_starter(path: Path, text: str) -> list[Path]:
    """With the schema that it points editors at."""
    if path.exists():
        raise BadInput("exists", f"{path} exists already, and was left alone.", "Remove it, or give another --output.")
    schema_path = path.with_name("envbuild.schema.json")
    files.write_text(schema_path, json.dumps(schema("matrix"), indent=2) + "\n")
    files.write_text(path, f"# yaml-language-server: $schema={schema_path.name}\n{text}")
    return [path, schema_path]
