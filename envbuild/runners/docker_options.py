"""Writes the options of `docker run`, which `podman run` takes too."""

from envbuild.runners.launch import RunRequest
from envbuild.runners.runner import Access


def access_options(access: Access) -> list[str]:
    options = []
    if access.runtime:
        options.append(f"--runtime={access.runtime}")
    if access.gpus == "all":
        options.append("--gpus=all")
    elif access.gpus:
        # Docker reads this value as CSV, so a list of cards needs quotes of its own.
        options.append(f'--gpus="device={access.gpus}"')
    if access.shm_size:
        options.append(f"--shm-size={access.shm_size}")
    options += [f"--env={name}={value}" for name, value in access.env.items()]
    options += [f"--device={device}" for device in access.devices]
    options += [f"--volume={mount}" for mount in access.mounts]
    return options


def requested_options(request: RunRequest) -> list[str]:
    options = ["--interactive"]
    if request.has_terminal:
        options.append("--tty")
    options += [f"--volume={volume}" for volume in request.volumes]
    options += [f"--env={variable}" for variable in request.env]
    if request.network:
        options.append(f"--network={request.network}")
    if request.no_entrypoint:
        options.append("--entrypoint=")
    return options
