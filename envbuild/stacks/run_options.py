"""A manifest leaves out `run.runners` where it is a shipped stack's own.

So manifests from before those settings run on clusters too, and a corrected resource name changes no id.
"""

from functools import cache

from envbuild.model.manifest import Manifest
from envbuild.model.proving import RunnerOptions, RunOptions
from envbuild.model.stack import Stack
from envbuild.stacks import load_stack, shipped_names


def to_record(stack: Stack) -> RunOptions:
    if stack.run.runners.compact() == _shipped(stack.name).compact():
        return stack.run.model_copy(update={"runners": RunnerOptions()})
    return stack.run


def of_manifest(manifest: Manifest) -> RunOptions:
    """With the resource name for the manifest's own model of card."""
    runners = manifest.run.runners if manifest.run.runners.compact() else _shipped(manifest.annotations.stack)
    kubernetes = runners.kubernetes
    if manifest.model in kubernetes.resource_by_model:
        kubernetes = kubernetes.model_copy(update={"resource": kubernetes.resource_by_model[manifest.model]})
    return manifest.run.model_copy(update={"runners": runners.model_copy(update={"kubernetes": kubernetes})})


@cache
def _shipped(name: str | None) -> RunnerOptions:
    return load_stack(name).run.runners if name and name in shipped_names() else RunnerOptions()
