"""Makes an image's run configuration (user, variables, command and so on), as the cell's Dockerfile would set it."""

from collections.abc import Mapping
from typing import Any

from envbuild.model.cell import Spec
from envbuild.model.lock import LockedBase


def run_config(
    inherited: Mapping[str, Any], spec: Spec, base: LockedBase, variables: Mapping[str, str]
) -> dict[str, Any]:
    """`inherited` is the foundation's configuration, and `variables` are all those of the finished image."""
    settings = spec.settings
    config = dict(inherited)
    config["Env"] = [f"{name}={value}" for name, value in variables.items()]
    if settings.post_install:
        # BuildKit runs those commands as root, and then sets the rest of the configuration.
        if base.user:
            config["User"] = "root"
        return config

    config["Labels"] = config.get("Labels", {}) | spec.labels(base)
    ports = [port if "/" in port else f"{port}/tcp" for port in settings.expose]
    config["ExposedPorts"] = config.get("ExposedPorts", {}) | {port: {} for port in ports}
    config["Volumes"] = config.get("Volumes", {}) | {path: {} for path in settings.volumes}
    config["User"] = settings.user or base.user
    config["WorkingDir"] = settings.workdir or config.get("WorkingDir")
    if settings.entrypoint is not None:
        config["Entrypoint"] = settings.entrypoint
        # As in a Dockerfile, a new entrypoint drops the base's command, which was meant for the old entrypoint.
        config["Cmd"] = None
    if settings.cmd is not None:
        config["Cmd"] = settings.cmd
    return {key: value for key, value in config.items() if value}
