"""This machine's Podman: its facts and its images."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuild.engine.client import Engine, EngineDescription, EngineImage, EngineRefusal, failed_pull, refusal
from envbuild.engine.owner import OWNER_LABEL, is_orphan
from envbuild.engine.podman_program import ADDRESS, Answer, Podman, explanation, output_of
from envbuild.errors import BadInput, Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.model.urls import without_secrets
from envbuild.progress import Progress
from envbuild.tasks import Once

REMOVE_CONTAINER = ("rm", "--force", "--time=0", "--volumes", "--ignore")
# Where Podman puts a name that has no registry.
_LOCAL = "localhost"
_OLDEST = (4, 3)
_PLAIN_RUNTIMES = ("crun", "runc")
# `podman rmi` ends with these if there is no such image, and if a container needs it.
_NOT_REMOVED = (1, 2)


def local_name(reference: str) -> str:
    """Podman's name for a tag that envbuild has made. Given `train:1`, it would also take `other/team/train:1`."""
    if reference.startswith("sha256:") or ImageName.parse(reference).registry:
        return reference
    return f"{_LOCAL}/{reference}"


def plain_name(name: str) -> str:
    """As Docker spells it."""
    return re.sub(rf"^({_LOCAL}|docker\.io(/library)?)/", "", name)


class PodmanEngine(Engine):
    def __init__(self, address: str = ADDRESS, progress: Progress | None = None) -> None:
        if address != ADDRESS:
            message = f"'{without_secrets(address)}' is no engine's address: {ADDRESS} is this machine's own Podman."
            raise BadInput("unknown-engine", message, f"Write {ADDRESS} alone, and run envbuild on that host.")
        self.endpoint = ADDRESS
        self.inspected = {}
        self.podman = Podman(progress or Progress())
        self._once = Once()

    def close(self) -> None:
        """Each call to Podman is a process of its own, so nothing stays open."""

    @property
    def info(self) -> dict[str, Any]:
        return self._once.do("info", self._read_info)

    def _read_info(self) -> dict[str, Any]:
        answer = self.podman.ask("info", "--format=json")
        if answer.exit_code:
            raise Unavailable("no-engine", f"Podman does not work: {explanation(answer)}", "Run `podman info`.")
        info: dict[str, Any] = json.loads(answer.output)
        if info["host"]["serviceIsRemote"]:
            message = "podman is a client of a Podman service here, and a client cannot choose a runtime."
            raise Unavailable("podman", message, "Run envbuild on the service's host, with no CONTAINER_HOST.")
        version = info["version"]["Version"]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            raise Unavailable("podman", f"Podman {version} is too old.", "Upgrade it to 4.3 or later.")
        return info

    def describe(self) -> EngineDescription:
        return EngineDescription(
            title=f"Podman {self.info['version']['Version']}",
            storage=Path(self.info["store"]["graphRoot"]),
            how_to_add_runtime="and list its runtime under [engine.runtimes] in containers.conf or write its CDI file",
            prune_command="podman image prune",
        )

    @property
    def name(self) -> str:
        return str(self.info["host"]["hostname"])

    @property
    def platform(self) -> str:
        return f"{self.info['host']['os']}/{self.info['host']['arch']}"

    @property
    def is_local(self) -> bool:
        return True

    @property
    def shares_this_kernel(self) -> bool:
        return True

    @property
    def is_rootless(self) -> bool:
        return bool(self.info["host"]["security"]["rootless"])

    @property
    def temporary_folder(self) -> str:
        """Where Podman has room for a whole image."""
        return str(self.info["store"]["imageCopyTmpDir"])

    @property
    def _default_runtime(self) -> str:
        return str(self.info["host"]["ociRuntime"]["name"])

    @property
    def runtimes(self) -> list[str]:
        return sorted(filter(self.has_runtime, {self._default_runtime, *_PLAIN_RUNTIMES}))

    def has_runtime(self, name: str) -> bool:
        """Podman has no list of them, but refuses any command that names one which it lacks."""
        if name == self._default_runtime:
            return True
        return self._once.do(("runtime", name), lambda: self.podman.ask("ps", "--quiet", runtime=name).exit_code == 0)

    @property
    def plain_runtime(self) -> str | None:
        if self._default_runtime in _PLAIN_RUNTIMES:
            return self._default_runtime
        return next(filter(self.has_runtime, _PLAIN_RUNTIMES), None)

    @property
    def makes_up_digests(self) -> bool:
        return True

    @property
    def hides_other_platforms(self) -> bool:
        return False

    def inspect(self, reference: str) -> EngineImage | None:
        data = self._look_up(reference)
        if not data:
            return None
        image_id = f"sha256:{data['Id']}"
        content = Image.of_config(self._config(data))
        if not content:
            raise refusal(ADDRESS, f"{reference} has no image configuration")
        self.inspected[image_id] = content
        return EngineImage(image_id, content, data["Size"], _repo_digests(data))

    def stored_name(self, reference: str) -> str:
        """Podman's name for an image that it has. `podman load` and `podman tag` complete a name differently."""
        spellings = _spellings(reference)
        data = self._look_up(reference) if len(spellings) > 1 else None
        names = (data or {}).get("RepoTags") or ()
        return next((name for name in spellings if name in names), spellings[0])

    def _look_up(self, reference: str) -> dict[str, Any] | None:
        self.info  # noqa: B018
        answer = self.podman.ask("image", "inspect", "--", *_spellings(reference))
        found: list[dict[str, Any]] = json.loads(answer.output or "[]")
        if found:
            return found[0]
        if "image not known" not in answer.errors:
            output_of(answer)
        return None

    def config(self, image_id: str) -> bytes:
        data = self._look_up(image_id)
        if not data:
            raise refusal(ADDRESS, f"it has no image {image_id}")
        return self._config(data)

    def _config(self, data: dict[str, Any]) -> bytes:
        """From Podman's storage. No command shows SHELL and ONBUILD, which are part of an image's content."""
        driver, store = data["GraphDriver"], Path(self.info["store"]["graphRoot"])
        name = "=" + base64.b64encode(f"sha256:{data['Id']}".encode()).decode()
        file = Path(f"{driver['Name']}-images", data["Id"], name)
        # A site may keep images in additional stores. The image's top layer is then STORE/DRIVER/ID/diff.
        top_layer = (driver["Data"] or {}).get("UpperDir")
        if top_layer and not (store / file).exists():
            store = Path(top_layer).parents[2]
        return (store / file).read_bytes()

    def tag(self, image: str, reference: str) -> None:
        found = self.inspect(image)
        if not found:
            raise refusal(ADDRESS, f"it has no image {image}")
        self.podman.call("tag", found.id, local_name(reference))

    def untag(self, reference: str) -> bool:
        tagged = self.inspect(reference)
        answer = self.podman.transfer("rmi", self.stored_name(reference))
        if answer.exit_code in _NOT_REMOVED:
            return False
        output_of(answer)
        # The image may have gone with its tag.
        if tagged and not self.inspect(tagged.id):
            self.inspected.pop(tagged.id, None)
        return True

    def _images(self) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = json.loads(
            self.podman.call("images", "--all", "--filter=manifest=false", "--format=json")
        )
        return listed

    def tags(self) -> set[str]:
        return {plain_name(name) for image in self._images() for name in image.get("Names") or ()}

    def image_ids(self) -> list[str]:
        return list(dict.fromkeys(f"sha256:{image['Id']}" for image in self._images()))

    def is_published(self, name: ImageName, platform: str) -> bool:
        """A pull of an image that is here already fetches only its manifest, and uses Podman's logins and mirrors."""
        return self._pull(name, platform).exit_code == 0

    def _pull(self, name: ImageName, platform: str | None) -> Answer:
        # In full, since Podman would look for a short name in a list of registries, or ask the user.
        options = ["--quiet", f"--platform={platform or self.platform}"]
        return self.podman.transfer("pull", *options, f"docker://{name.in_full()}", beside=self.temporary_folder)

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        try:
            image_id = output_of(self._pull(name, platform)).split()[-1]
        except EngineRefusal as error:
            raise failed_pull(name, error, "podman") from None
        image = self.inspect(f"sha256:{image_id}")
        if name.digest or not image:
            return name.digest
        # Podman does not say which of the image's digests the registry gave.
        for digest in image.digests_in(name):
            if self.is_published(replace(name, tag=None, digest=digest), image.content.platform):
                return digest
        return None

    def save(self, reference: str) -> Iterator[bytes]:
        return self.podman.stream("save", "--quiet", "--format=docker-archive", self.stored_name(reference))

    def load(self, folder: Path) -> str:
        """For one image in the form of `podman save --format docker-dir`. Returns its id."""
        answer = self.podman.transfer("pull", "--quiet", f"dir:{folder}", beside=self.temporary_folder)
        return f"sha256:{output_of(answer).split()[-1]}"

    def containers(self, *options: str) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] = json.loads(self.podman.call("ps", "--format=json", *options))
        return listed

    def remove_orphans(self) -> None:
        ours = self.containers("--all", f"--filter=label={OWNER_LABEL}")
        if orphans := [one["Id"] for one in ours if is_orphan(one["Labels"][OWNER_LABEL])]:
            self.podman.ask(*REMOVE_CONTAINER, *orphans)


def _spellings(reference: str) -> list[str]:
    """All that Docker would mean by it. An image that was made here comes before one from Docker Hub."""
    if reference.startswith("sha256:"):
        return [reference]
    spellings = [local_name(reference), str(ImageName.parse(reference).in_full())]
    if re.fullmatch(r"[0-9a-f]{12,64}", reference):
        spellings.append(reference)
    return list(dict.fromkeys(spellings))


def _repo_digests(data: dict[str, Any]) -> list[str]:
    """A list of platforms goes before this platform's own manifest, as Docker would name only the list."""
    names = [name for name in data["RepoDigests"] or () if not name.startswith(f"{_LOCAL}/")]
    return sorted(names, key=lambda name: name.endswith(data["Digest"]))
