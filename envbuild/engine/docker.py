"""One Docker engine: its facts and its images."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import docker.errors
import requests
import urllib3
from docker.constants import MINIMUM_DOCKER_API_VERSION

from envbuild.engine.api import Api, TransferApi
from envbuild.engine.client import Engine, EngineDescription, EngineImage, EngineRefusal, failed_pull, refusal
from envbuild.engine.endpoint import find
from envbuild.engine.owner import OWNER_LABEL, is_orphan, owner_label
from envbuild.engine.ssh_tunnel import SshTunnel
from envbuild.errors import Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.model.proxies import quote_proxy_variables
from envbuild.progress import Progress
from envbuild.tasks import Once, stop_if_interrupted

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}
# How long the engine may be silent. Before it sends the first byte of an image, it may copy all of it.
_PING_SECONDS = 10
_SHORT_SECONDS = 120
_LONG_SECONDS = 3600
_CONNECTIONS = 32


class DockerEngine(Engine):
    def __init__(self, name: str | None = None, progress: Progress | None = None) -> None:
        """`name` is a URL or a context; without it, the engine that the docker CLI would use."""
        self.inspected = {}
        self._once = Once()
        self._progress = progress or Progress()
        self.env = quote_proxy_variables(os.environ)
        # What the docker CLI needs to find it, in this process's environment.
        self.cli_options: list[str] = []
        if name:
            self.cli_options = [f"--host={name}" if "://" in name else f"--context={name}"]
            self.env = {key: value for key, value in self.env.items() if key not in ("DOCKER_HOST", "DOCKER_CONTEXT")}
            self.env["DOCKER_HOST" if "://" in name else "DOCKER_CONTEXT"] = name
        self.endpoint = name or "the default Docker engine"
        with self.talking():
            self.endpoint, self._options = find(self.env)
        self._resources = ExitStack()
        self._options["base_url"] = self.endpoint
        if self.endpoint.startswith("ssh://"):
            tunnel = SshTunnel(self.endpoint)
            self._resources.callback(tunnel.close)
            self._options["base_url"] = tunnel.url

    def close(self) -> None:
        self._resources.close()

    @property
    def api(self) -> docker.APIClient:
        """The engine is not contacted until it is needed."""
        return self._once.do("api", lambda: self._client(Api, self._api_version(), _SHORT_SECONDS, self._progress))

    @property
    def transfers(self) -> docker.APIClient:
        """For calls that take as long as an image is large. Their callers say what they are waiting for."""
        return self._once.do(
            "transfers", lambda: self._client(TransferApi, self.api.api_version, _LONG_SECONDS, Progress())
        )

    def _client(self, kind: type[Api], version: str, seconds: float, progress: Progress) -> Api:
        with self.talking():
            client = kind(
                self.endpoint, progress, **self._options, version=version, timeout=seconds, max_pool_size=_CONNECTIONS
            )
        self._resources.callback(client.close)
        return client

    def _api_version(self) -> str:
        """From a ping. The SDK's own way has the engine start each of its helper programs, to ask their versions."""
        with self._client(Api, MINIMUM_DOCKER_API_VERSION, _PING_SECONDS, self._progress) as client, self.talking():
            return str(client.get(f"{client.base_url}/_ping").headers.get("Api-Version", "auto"))

    @contextmanager
    def talking(self) -> Iterator[None]:
        """Turns the SDK's several families of exceptions into envbuild's."""
        try:
            yield
        except docker.errors.APIError as error:
            stop_if_interrupted()
            raise refusal(self.endpoint, str(error.explanation or error)) from None
        except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            stop_if_interrupted()
            hint = "Start Docker, or point DOCKER_HOST at an engine that runs."
            if shutil.which("podman"):
                hint += " To use Podman instead, set ENVBUILD_ENGINE=podman://."
            if "Permission denied" in str(error):
                hint = "Join the docker group, or run as root."
            if isinstance(error, requests.Timeout):
                hint = "The engine is frozen or overloaded. Check its host, and restart Docker if need be."
            raise Unavailable("no-engine", f"No answer from the engine at {self.endpoint}: {error}", hint) from None

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.talking():
            info: dict[str, Any] = self.api.info()
            if "BuildahVersion" in info or any(
                "podman" in part.get("Name", "").lower() for part in self.api.version().get("Components") or []
            ):
                message = f"{self.endpoint} is Podman, whose Docker socket ignores the runtime that is asked for."
                hint = "On that host, give --engine podman:// or set ENVBUILD_ENGINE=podman://."
                raise Unavailable("podman", message, hint)
        return info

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
    def makes_up_digests(self) -> bool:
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
        with self.talking():
            try:
                data = self.api.inspect_image(reference)
            except docker.errors.NotFound:
                return None
        content = Image.of(data["Os"], data["Architecture"], data["RootFS"].get("Layers") or [], data.get("Config"))
        self.inspected[data["Id"]] = content
        return EngineImage(data["Id"], content, data.get("Size") or 0, data.get("RepoDigests") or [])

    def tag(self, image: str, reference: str) -> None:
        name = ImageName.parse(reference)
        with self.talking():
            self.api.tag(image, name.repository, name.tag, force=True)

    def untag(self, reference: str) -> bool:
        tagged = self.inspect(reference)
        with self.talking():
            try:
                self.transfers.remove_image(reference)
            except docker.errors.APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return False
        # The image may have gone with its tag.
        if tagged and not self.inspect(tagged.id):
            self.inspected.pop(tagged.id, None)
        return True

    def tags(self) -> set[str]:
        with self.talking():
            return {tag for image in self.api.images() for tag in image.get("RepoTags") or ()}

    def image_ids(self) -> list[str]:
        with self.talking():
            return [image["Id"] for image in self.api.images()]

    def is_published(self, name: ImageName, platform: str) -> bool:
        try:
            with self.talking():
                self.api.inspect_distribution(str(name))
        except EngineRefusal:
            return False
        return True

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        try:
            with self.talking():
                wanted = name.digest or name.tag or "latest"
                events = self._follow(
                    self.transfers.pull(name.repository, wanted, True, decode=True, platform=platform)
                )
        except EngineRefusal as error:
            raise failed_pull(name, error, "docker") from None
        statuses = (event.get("status", "") for event in events)
        return next((status.removeprefix("Digest: ") for status in statuses if status.startswith("Digest: ")), None)

    def save(self, reference: str) -> Iterator[bytes]:
        with self.talking():
            yield from self.transfers.get_image(reference, chunk_size=1 << 20)

    def load(self, archive: Iterable[bytes]) -> str:
        """For an archive of one image with no name. Returns its id."""
        with self.talking():
            events = self._follow(self.transfers.load_image(archive, quiet=True))
        said = "".join(event.get("stream", "") for event in events)
        loaded = re.search(r"Loaded image ID: (sha256:\w+)", said)
        if not loaded:
            raise refusal(self.endpoint, said.strip() or "nothing, when asked to load an image")
        return loaded[1]

    def require_unpacked(self, image: str) -> None:
        """Creating a container makes the engine unpack the image, or say why it cannot."""
        with self.talking():
            container = self.transfers.create_container(
                image, ["true"], labels=owner_label(), network_disabled=True, use_config_proxy=False
            )
            self.api.remove_container(container["Id"], v=True, force=True)

    def remove_orphans(self) -> None:
        with self.talking():
            for container in self.api.containers(all=True, filters={"label": OWNER_LABEL}):
                if is_orphan(container["Labels"][OWNER_LABEL]):
                    with suppress(docker.errors.APIError):
                        self.api.remove_container(container["Id"], v=True, force=True)

    def _follow(self, events: Any) -> list[dict[str, Any]]:
        """A failure arrives inside a stream that began with 200."""
        kept = []
        for event in events:
            stop_if_interrupted()
            if "errorDetail" in event or "error" in event:
                raise refusal(self.endpoint, event.get("errorDetail", {}).get("message") or event.get("error", ""))
            if not event.get("progressDetail"):
                kept.append(event)
        return kept
