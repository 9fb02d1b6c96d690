"""Writes a stack's run options into a manifest, and reads them back.

A manifest leaves out `run.runners` when that is the same as in the shipped stack. The values then come from the
installed envbuild. So a manifest of envbuild 0.1 runs on clusters too, and correcting a resource name changes no id.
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
    """Return the complete run options, with the Kubernetes resource for the manifest's card model."""
    runners = manifest.run.runners
    if not runners.compact():
        runners = _shipped(manifest.annotations.stack)
    kubernetes = runners.kubernetes
    if manifest.model in kubernetes.resource_by_model:
        kubernetes = kubernetes.model_copy(update={"resource": kubernetes.resource_by_model[manifest.model]})
    runners = runners.model_copy(update={"kubernetes": kubernetes})
    return manifest.run.model_copy(update={"runners": runners})


# Shipped stacks are part of the installed package, so they do not change while the process runs.
@cache
def _shipped(name: str | None) -> RunnerOptions:
    if name and name in shipped_names():
        return load_stack(name).run.runners
    return RunnerOptions()
