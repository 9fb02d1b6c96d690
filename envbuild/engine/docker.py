"""A Docker engine, local or remote: what it is, and which images it has."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

import docker
import docker.errors
import requests
import urllib3
from docker.constants import MINIMUM_DOCKER_API_VERSION

from envbuild.engine.api import Api, TransferApi
from envbuild.engine.client import Engine, EngineDescription, EngineImage, EngineRefusal, failed_pull, refusal
from envbuild.engine.endpoint import find_endpoint
from envbuild.engine.owner import OWNER_LABEL, is_orphan, owner_label
from envbuild.engine.ssh_tunnel import SshTunnel
from envbuild.errors import Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.model.proxies import quote_proxy_variables
from envbuild.progress import Progress
from envbuild.tasks import Once, stop_if_interrupted

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}
# These timeouts limit how long the engine may send nothing, not how long a call takes.
_PING_SECONDS = 10
_SHORT_SECONDS = 120
# Before the engine sends the first byte of an image, it may copy the whole image.
_LONG_SECONDS = 3600
_CONNECTIONS = 32


class DockerEngine(Engine):
    def __init__(self, name: str | None = None, progress: Progress | None = None) -> None:
        """`name` is a URL or a context. Without a name, this is the engine that the docker CLI would use."""
        self.inspected = {}
        # There are two ways to point the docker CLI at this engine: by its environment, or by its options.
        self.env = _cli_environment(name)
        self.cli_options = _cli_options(name)
        self._once = Once()
        self._progress = progress or Progress()
        self._resources = ExitStack()
        self._tunnel: SshTunnel | None = None

        # An error message needs a name for the engine, even before its URL is known.
        self.endpoint = name or "the default Docker engine"
        with self.translating_errors():
            endpoint = find_endpoint(self.env)
        self.endpoint = endpoint.url
        self._tls = endpoint.tls
        self._base_url = endpoint.url
        if endpoint.url.startswith("ssh://"):
            self._tunnel = SshTunnel(endpoint.url)
            self._resources.callback(self._tunnel.close)
            self._base_url = self._tunnel.url

    def close(self) -> None:
        self._resources.close()

    @property
    def api(self) -> docker.APIClient:
        """The client for short calls. The engine is first contacted when this is first used."""
        return self._once.do("api", self._open_api)

    @property
    def transfers(self) -> docker.APIClient:
        """The client for calls that move or unpack an image, which may take long."""
        return self._once.do("transfers", self._open_transfers)

    def _open_api(self) -> Api:
        return self._open_client(Api, self._api_version(), _SHORT_SECONDS, self._progress)

    def _open_transfers(self) -> Api:
        # This client reports no waits, because its callers already say what they are waiting for.
        return self._open_client(TransferApi, self.api.api_version, _LONG_SECONDS, Progress())

    def _open_client(self, client_type: type[Api], version: str, timeout: float, progress: Progress) -> Api:
        with self.translating_errors():
            client = client_type(
                self.endpoint,
                progress,
                base_url=self._base_url,
                tls=self._tls or False,
                version=version,
                timeout=timeout,
                max_pool_size=_CONNECTIONS,
            )
        self._resources.callback(client.close)
        return client

    def _api_version(self) -> str:
        # The SDK would call /version, for which the engine starts each of its helper programs. A ping is quicker.
        client = self._open_client(Api, MINIMUM_DOCKER_API_VERSION, _PING_SECONDS, self._progress)
        with client, self.translating_errors():
            response = client.get(f"{client.base_url}/_ping")
        return str(response.headers.get("Api-Version", "auto"))

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn the exceptions of the Docker SDK and its HTTP libraries into envbuild's errors."""
        try:
            yield
        except docker.errors.APIError as error:
            stop_if_interrupted()
            raise refusal(self.endpoint, str(error.explanation or error)) from None
        except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            stop_if_interrupted()
            raise self._no_answer(error) from None

    def _no_answer(self, error: Exception) -> Unavailable:
        if self._tunnel and self._tunnel.last_error:
            reason = self._tunnel.last_error
            hint = "Check that ssh logs in to that host with no prompt, and that `docker info` works there."
        else:
            reason = str(error)
            hint = _connection_hint(error)
        return Unavailable("no-engine", f"No answer from the engine at {self.endpoint}: {reason}", hint)

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.translating_errors():
            info: dict[str, Any] = self.api.info()
            is_podman = self._is_podman(info)
        if is_podman:
            message = f"{self.endpoint} is Podman, whose Docker socket ignores the runtime that is asked for."
            hint = "On that host, give --engine podman:// or set ENVBUILD_ENGINE=podman://."
            raise Unavailable("podman", message, hint)
        return info

    def _is_podman(self, info: dict[str, Any]) -> bool:
        if "BuildahVersion" in info:
            return True
        components = self.api.version().get("Components") or []
        return any("podman" in component.get("Name", "").lower() for component in components)

    def describe(self) -> EngineDescription:
        return EngineDescription(
            title=f"Docker {self.info['ServerVersion']}",
            storage=Path(self.info.get("DockerRootDir", "/")),
            how_to_add_runtime="register its runtime in daemon.json, and restart Docker",
            prune_command="docker builder prune",
        )

    @property
    def name(self) -> str:
        return str(self.info.get("Name") or self.endpoint)

    @property
    def platform(self) -> str:
        machine = self.info["Architecture"]
        return f"{self.info['OSType']}/{_ARCHITECTURES.get(machine, machine)}"

    @property
    def runtimes(self) -> list[str]:
        return sorted(self.info.get("Runtimes") or ())

    def has_runtime(self, name: str) -> bool:
        return name in self.runtimes

    @property
    def plain_runtime(self) -> str | None:
        return "runc" if "runc" in self.runtimes else None

    @property
    def has_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def gives_unpushed_tags_digests(self) -> bool:
        return self.has_containerd_store

    @property
    def hides_other_platforms(self) -> bool:
        return self.has_containerd_store

    @property
    def is_local(self) -> bool:
        return self.endpoint.startswith("unix:")

    @property
    def shares_this_kernel(self) -> bool:
        return self.is_local and "Desktop" not in self.info.get("OperatingSystem", "")

    def inspect(self, reference: str) -> EngineImage | None:
        with self.translating_errors():
            try:
                data = self.api.inspect_image(reference)
            except docker.errors.NotFound:
                return None
        layers = data["RootFS"].get("Layers") or []
        content = Image.of(data["Os"], data["Architecture"], layers, data.get("Config"))
        self.inspected[data["Id"]] = content
        return EngineImage(data["Id"], content, size=data.get("Size") or 0, repo_digests=data.get("RepoDigests") or [])

    def tag(self, image: str, reference: str) -> None:
        name = ImageName.parse(reference)
        with self.translating_errors():
            self.api.tag(image, name.repository, name.tag, force=True)

    def untag(self, reference: str) -> bool:
        tagged = self.inspect(reference)
        with self.translating_errors():
            try:
                self.transfers.remove_image(reference)
            except docker.errors.APIError as error:
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
                return False
        # Removing an image's last tag removes the image too.
        if tagged and not self.inspect(tagged.id):
            self.inspected.pop(tagged.id, None)
        return True

    def tags(self) -> set[str]:
        tags: set[str] = set()
        with self.translating_errors():
            for image in self.api.images():
                tags.update(image.get("RepoTags") or ())
        return tags

    def image_ids(self) -> list[str]:
        with self.translating_errors():
            return [image["Id"] for image in self.api.images()]

    def is_published(self, name: ImageName, platform: str) -> bool:
        try:
            with self.translating_errors():
                self.api.inspect_distribution(str(name))
        except EngineRefusal:
            return False
        return True

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        tag_or_digest = name.digest or name.tag or "latest"
        try:
            with self.translating_errors():
                stream = self.transfers.pull(
                    name.repository, tag_or_digest, stream=True, decode=True, platform=platform
                )
                events = self._read_events(stream)
        except EngineRefusal as error:
            raise failed_pull(name, error, "docker") from None
        for event in events:
            status: str = event.get("status", "")
            if status.startswith("Digest: "):
                return status.removeprefix("Digest: ")
        return None

    def save(self, reference: str) -> Iterator[bytes]:
        with self.translating_errors():
            yield from self.transfers.get_image(reference, chunk_size=1 << 20)

    def load(self, archive: Iterable[bytes]) -> str:
        """Load an archive that holds one unnamed image, and return the image's id."""
        with self.translating_errors():
            events = self._read_events(self.transfers.load_image(archive, quiet=True))
        output = "".join(event.get("stream", "") for event in events)
        loaded = re.search(r"Loaded image ID: (sha256:\w+)", output)
        if not loaded:
            raise refusal(self.endpoint, output.strip() or "nothing, when asked to load an image")
        return loaded[1]

    def require_unpacked(self, image: str) -> None:
        """Create and remove a container. That makes the engine unpack the image, or say why it cannot."""
        with self.translating_errors():
            container = self.transfers.create_container(
                image, ["true"], labels=owner_label(), network_disabled=True, use_config_proxy=False
            )
            self.api.remove_container(container["Id"], v=True, force=True)

    def remove_orphans(self) -> None:
        with self.translating_errors():
            for container in self.api.containers(all=True, filters={"label": OWNER_LABEL}):
                if is_orphan(container["Labels"][OWNER_LABEL]):
                    with suppress(docker.errors.APIError):
                        self.api.remove_container(container["Id"], v=True, force=True)

    def _read_events(self, stream: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """The events of a pull or a load, without progress reports. A failure is an event too, after HTTP 200."""
        events = []
        for event in stream:
            stop_if_interrupted()
            if "errorDetail" in event or "error" in event:
                message = event.get("errorDetail", {}).get("message") or event.get("error", "")
                raise refusal(self.endpoint, message)
            if not event.get("progressDetail"):
                events.append(event)
        return events


def _cli_environment(name: str | None) -> dict[str, str]:
    env = quote_proxy_variables(os.environ)
    if not name:
        return env
    if "://" in name:
        env["DOCKER_HOST"] = name
        env.pop("DOCKER_CONTEXT", None)
    else:
        env["DOCKER_CONTEXT"] = name
        env.pop("DOCKER_HOST", None)
    return env


def _cli_options(name: str | None) -> list[str]:
    if not name:
        return []
    if "://" in name:
        return [f"--host={name}"]
    return [f"--context={name}"]


def _connection_hint(error: Exception) -> str:
    if isinstance(error, requests.Timeout):
        return "The engine is frozen or overloaded. Check its host, and restart Docker if necessary."
    if "Permission denied" in str(error):
        return "Join the docker group, or run as root."
    hint = "Start Docker, or point DOCKER_HOST at an engine that runs."
    if shutil.which("podman"):
        hint += " To use Podman instead, set ENVBUILD_ENGINE=podman://."
    return hint
