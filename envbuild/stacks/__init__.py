"""Finds and reads stack files. The shipped ones lie beside this module."""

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
    """A shipped stack by name, or a stack file by its path from `folder`."""
    path = _FOLDER / f"{name.lower()}.yaml" if name.lower() in shipped_names() else folder / name
    if not path.is_file():
        hint = f"{did_you_mean(name, shipped_names())}. For a stack of your own, give the path of its file."
        raise BadInput("unknown-stack", f"There is no stack '{without_secrets(name)}'.", hint)
    file = YamlFile(path)
    stack = file.parse(Stack)
    if path.resolve() in _extended_by:
        file.complain(["extends"], "the stack extends itself", "Extend a shipped stack instead")
    # Not a rule of the model, which also opens the toolchains of stored manifests.
    if stack.toolchain and stack.toolchain.expect is not None and not stack.toolchain.expect.strip():
        file.complain(["toolchain", "expect"], "toolchain.expect is blank", "Write a pattern, or remove the key")
    file.raise_problems()
    if stack.extends:
        stack = _extend(load_stack(stack.extends, path.parent, (*_extended_by, path.resolve())), stack)
    return stack if stack.name else stack.model_copy(update={"name": path.stem})


def _extend(parent: Stack, child: Stack) -> Stack:
    old, new = (stack.model_dump(by_alias=True, exclude_unset=True) for stack in (parent, child))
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
