"""One Docker engine: its facts and its images."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import docker
import docker.errors
import requests
import urllib3
from docker.constants import MINIMUM_DOCKER_API_VERSION

from envbuild.engine.api import Api, TransferApi
from envbuild.engine.endpoint import connect
from envbuild.engine.owner import OWNER_LABEL, is_orphan, owner_label
from envbuild.errors import EnvbuildError, Refused, Unavailable, disk_full
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.progress import Progress
from envbuild.tasks import Once, stop_if_interrupted

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "loongarch64": "loong64"}
_ABSENT = ("not found", "manifest unknown", "no matching manifest", "does not match the specified platform")
# How long the engine may be silent. Before it sends the first byte of an image, it may copy all of it.
_PING_SECONDS = 10
_SHORT_SECONDS = 120
_LONG_SECONDS = 3600
_CONNECTIONS = 32


@dataclass(frozen=True)
class EngineImage:
    id: str
    content: Image
    size: int
    repo_digests: list[str]


class EngineRefusal(Unavailable):
    """The engine answered, with an error."""


class Engine:
    def __init__(self, name: str | None = None, progress: Progress | None = None) -> None:
        """`name` is a URL or a context; without it, the engine that the docker CLI would use."""
        # By the engine's id: every image that this command has looked at, and so all that it has made.
        self.inspected: dict[str, Image] = {}
        self._once = Once()
        self._progress = progress or Progress()
        self.env = dict(os.environ)
        # What the docker CLI needs to find it, in this process's environment.
        self.cli_options: list[str] = []
        if name:
            self.cli_options = [f"--host={name}" if "://" in name else f"--context={name}"]
            self.env = {key: value for key, value in self.env.items() if key not in ("DOCKER_HOST", "DOCKER_CONTEXT")}
            self.env["DOCKER_HOST" if "://" in name else "DOCKER_CONTEXT"] = name
        self.endpoint = name or "the default Docker engine"
        with self.talking():
            self.endpoint, self._options = connect(self.env)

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
            return kind(
                self.endpoint, progress, **self._options, version=version, timeout=seconds, max_pool_size=_CONNECTIONS
            )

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
            raise self._refusal(str(error.explanation or error)) from None
        except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            stop_if_interrupted()
            hint = "Start Docker, or point DOCKER_HOST at an engine that runs."
            if "Permission denied" in str(error):
                hint = "Join the docker group, or run as root."
            if isinstance(error, requests.Timeout):
                hint = "The engine is frozen or overloaded. Check its host, and restart Docker if need be."
            raise Unavailable("no-engine", f"No answer from the engine at {self.endpoint}: {error}", hint) from None

    def _refusal(self, explanation: str) -> Unavailable:
        if "no space left" in explanation.lower():
            return disk_full(f"the engine at {self.endpoint}")
        return EngineRefusal("engine", f"The engine said: {explanation}", "`envbuild doctor` checks the engine.")

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.talking():
            info: dict[str, Any] = self.api.info()
            if "BuildahVersion" in info or any(
                "podman" in part.get("Name", "").lower() for part in self.api.version().get("Components") or []
            ):
                message = f"{self.endpoint} is Podman, whose Docker socket ignores the runtime that is asked for."
                raise Unavailable("podman", message, "Use a Docker engine, 20.10 or later.")
        return info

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

    @property
    def plain_runtime(self) -> str | None:
        """A vendor's runtime is often the default, and would put the host's driver into what we look at."""
        return "runc" if "runc" in self.runtimes else None

    @property
    def has_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def is_local(self) -> bool:
        return self.endpoint.startswith("unix:")

    def inspect(self, reference: str) -> EngineImage | None:
        with self.talking():
            try:
                data = self.api.inspect_image(reference)
            except docker.errors.NotFound:
                return None
        content = Image.of(data["Os"], data["Architecture"], data["RootFS"].get("Layers") or [], data.get("Config"))
        self.inspected[data["Id"]] = content
        return EngineImage(data["Id"], content, data.get("Size") or 0, data.get("RepoDigests") or [])

    def holding(self, reference: str, content_id: str) -> EngineImage | None:
        """The image of that name, if it has that content."""
        image = self.inspect(reference)
        return image if image and image.content.id == content_id else None

    def tag(self, image: str, reference: str) -> None:
        name = ImageName.parse(reference)
        with self.talking():
            self.api.tag(image, name.repository, name.tag, force=True)

    def untag(self, reference: str) -> bool:
        """False if the tag is not there, or a container still needs it."""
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

    def is_published(self, name: ImageName) -> bool:
        try:
            with self.talking():
                self.api.inspect_distribution(str(name))
        except EngineRefusal:
            return False
        return True

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        """Returns the digest that the registry gave."""
        try:
            with self.talking():
                wanted = name.digest or name.tag or "latest"
                events = self._follow(
                    self.transfers.pull(name.repository, wanted, True, decode=True, platform=platform)
                )
        except EngineRefusal as error:
            message = f"Cannot pull {name}. {error.message}"
            if any(sign in error.message.lower() for sign in _ABSENT):
                raise Refused("no-image", message, "Check the name, or load the image from a copy.") from None
            hint = "Check the network and `docker login`, use --mirror, or load the image with `docker load`."
            raise Unavailable("no-registry", message, hint) from None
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
            raise self._refusal(said.strip() or "nothing, when asked to load an image")
        return loaded[1]

    def require_unpacked(self, image: str) -> None:
        """Creating a container makes the engine unpack the image, or say why it cannot."""
        with self.talking():
            container = self.transfers.create_container(
                image, ["true"], labels=owner_label(), network_disabled=True, use_config_proxy=False
            )
            self.api.remove_container(container["Id"], v=True, force=True)

    def remove_orphans(self) -> None:
        """Remove the containers of commands on this machine that were killed outright; one may still hold a card."""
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
                raise self._refusal(event.get("errorDetail", {}).get("message") or event.get("error", ""))
            if not event.get("progressDetail"):
                kept.append(event)
        return kept

    @contextmanager
    def temporary_tag(self, reference: str) -> Iterator[str]:
        try:
            yield reference
        finally:
            # `gc` removes what is left.
            with suppress(EnvbuildError):
                self.untag(reference)
