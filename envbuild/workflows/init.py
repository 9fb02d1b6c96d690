"""init: writes a starter matrix, and the schema that it points editors at."""

import json
from pathlib import Path

from envbuild import files
from envbuild.errors import BadInput
from envbuild.progress import Progress
from envbuild.resources import DATA
from envbuild.results import InitResult
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.schema import schema
from envbuild.workflows.starting import for_host

_MATRICES = DATA / "matrices"


def init(progress: Progress, stack_name: str | None, example: str | None, path: Path, *, detect: bool) -> InitResult:
    if stack_name is not None and example is not None:
        raise _needs_stack_or_example()
    if example is not None:
        return _write(path, _example(example))

    cards = for_host.find_cards(stack_name, progress) if detect else None
    if cards:
        stack_name = cards.stack_name
    if stack_name is None:
        raise _needs_stack_or_example()

    text = _starter(stack_name, path)
    if cards:
        text = for_host.fitted(text, cards, progress)
    other_keys = (DATA / "templates" / "starter-keys.yaml").read_text(encoding="utf-8")
    result = _write(path, f"{text}\n{other_keys}")
    result.host = cards.description if cards else None
    return result


def _needs_stack_or_example() -> BadInput:
    stacks = ", ".join(shipped_names())
    examples = ", ".join(example_names())
    hint = f"Give one of these stacks: {stacks}. Or give --example with one of these: {examples}."
    return BadInput("usage", "init needs either STACK or --example.", hint)


def example_names() -> list[str]:
    return sorted(path.stem for path in _MATRICES.glob("*.yaml"))


def _example(name: str) -> str:
    names = example_names()
    file_name = name.lower().replace("_", "-")
    if file_name not in names:
        raise BadInput("unknown-example", f"There is no example '{name}'.", f"Use one of: {', '.join(names)}.")
    return (_MATRICES / f"{file_name}.yaml").read_text(encoding="utf-8")


def _starter(stack_name: str, path: Path) -> str:
    stack = load_stack(stack_name)
    if stack_name.lower() in shipped_names():
        lines = (_MATRICES / f"{stack.starter}.yaml").read_text(encoding="utf-8").splitlines(keepends=True)
        return "".join("name: train\n" if line.startswith("name:") else line for line in lines)

    # A matrix names its stack file from its own folder.
    location = stack_name if path.parent == Path() else Path(stack_name).absolute().as_posix()
    axes = "".join(f"#   {axis}: []\n" for axis in stack.axes)
    return f"format: 1\nname: train\nstack: {json.dumps(location, ensure_ascii=False)}\n\n# axes:\n{axes}"


def _write(path: Path, text: str) -> InitResult:
    if path.exists():
        raise BadInput("exists", f"{path} exists already, and was left alone.", "Remove it, or give another --output.")
    schema_path = path.with_name("envbuild.schema.json")
    files.write_text(schema_path, json.dumps(schema("matrix").schema, indent=2) + "\n")
    files.write_text(path, f"# yaml-language-server: $schema={schema_path.name}\n{text}")
    return InitResult(matrix=str(path), schema=str(schema_path))
