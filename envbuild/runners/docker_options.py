"""The options of `docker run`. `podman run` takes them too."""

from envbuild.runners.launch import RunRequest
from envbuild.runners.runner import Access


def access_options(access: Access) -> list[str]:
    gpus = access.gpus and (access.gpus if access.gpus == "all" else f'"device={access.gpus}"')
    single = {"runtime": access.runtime, "gpus": gpus, "shm-size": access.shm_size}
    return [
        *(f"--{name}={value}" for name, value in single.items() if value),
        *(f"--env={name}={value}" for name, value in access.env.items()),
        *(f"--device={device}" for device in access.devices),
        *(f"--volume={mount}" for mount in access.mounts),
    ]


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
