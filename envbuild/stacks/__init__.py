"""Finds and reads stack files. The stacks that ship with envbuild are in this folder."""

from pathlib import Path
from typing import Any

from envbuild.documents.yaml_file import YamlFile
from envbuild.errors import BadInput
from envbuild.model.names import did_you_mean
from envbuild.model.stack import Stack
from envbuild.model.urls import without_secrets

_FOLDER = Path(__file__).parent


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_stack(name: str, folder: Path = Path(), _extended_by: tuple[Path, ...] = ()) -> Stack:
    """Load a shipped stack by its name, or a stack file by its path from `folder`."""
    path = _find(name, folder)
    file = YamlFile(path)
    stack = file.parse(Stack)
    if path.resolve() in _extended_by:
        file.complain(["extends"], "the stack extends itself", "Extend a shipped stack instead")
    # The model cannot refuse this, because it also reads stored manifests, which may have a blank pattern.
    if stack.toolchain and stack.toolchain.expect is not None and not stack.toolchain.expect.strip():
        file.complain(["toolchain", "expect"], "toolchain.expect is blank", "Write a pattern, or remove the key")
    file.raise_problems()
    if stack.extends:
        parent = load_stack(stack.extends, path.parent, (*_extended_by, path.resolve()))
        stack = _extend(parent, stack)
    return stack if stack.name else stack.model_copy(update={"name": path.stem})


def _find(name: str, folder: Path) -> Path:
    if name.lower() in shipped_names():
        return _FOLDER / f"{name.lower()}.yaml"
    if (folder / name).is_file():
        return folder / name
    hint = f"{did_you_mean(name, shipped_names())}. For a stack of your own, give the path of its file."
    raise BadInput("unknown-stack", f"There is no stack '{without_secrets(name)}'.", hint)


def _extend(parent: Stack, child: Stack) -> Stack:
    old = parent.model_dump(by_alias=True, exclude_unset=True)
    new = child.model_dump(by_alias=True, exclude_unset=True)
    merged = _merge(old, new)
    # In these lists the first match wins, so the child's entries go first.
    for key in ("recipes", "frameworks", "errors"):
        merged[key] = new.get(key, []) + old.get(key, [])
    return Stack.model_validate(merged)


def _merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return old + [item for item in new if item not in old]
    return new
