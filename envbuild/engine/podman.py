"""The Podman of this machine: what it is, and which images it has."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuild.engine.client import Engine, EngineDescription, EngineImage, EngineRefusal, failed_pull, refusal
from envbuild.engine.owner import OWNER_LABEL, is_orphan
from envbuild.engine.podman_program import ADDRESS, Podman, PodmanResult
from envbuild.errors import BadInput, Unavailable
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.model.urls import without_secrets
from envbuild.progress import Progress
from envbuild.tasks import Once

REMOVE_CONTAINER = ("rm", "--force", "--time=0", "--volumes", "--ignore")
# Podman puts this before a name that has no registry.
_LOCAL = "localhost"
_MINIMUM_VERSION = (4, 3)
_PLAIN_RUNTIMES = ("crun", "runc")
# Exit codes of `podman rmi`.
_NO_SUCH_IMAGE = 1
_IMAGE_IN_USE = 2


def local_name(reference: str) -> str:
    """Podman's full name for a tag that envbuild has made.

    A short name is not safe to use, because for Podman `train:1` also matches `other/team/train:1`.
    """
    if reference.startswith("sha256:") or ImageName.parse(reference).registry:
        return reference
    return f"{_LOCAL}/{reference}"


def plain_name(name: str) -> str:
    """Podman's name for an image, as Docker would spell it."""
    return re.sub(rf"^({_LOCAL}|docker\.io(/library)?)/", "", name)


class PodmanEngine(Engine):
    def __init__(self, address: str = ADDRESS, progress: Progress | None = None) -> None:
        if address != ADDRESS:
            message = f"'{without_secrets(address)}' is not valid: envbuild can use only this machine's own Podman."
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
        result = self.podman.run("info", "--format=json")
        if result.exit_code:
            raise Unavailable("no-engine", f"Podman does not work: {result.error_message}", "Run `podman info`.")
        info: dict[str, Any] = json.loads(result.stdout)
        if info["host"]["serviceIsRemote"]:
            message = "podman is a client of a Podman service here, and a client cannot choose a runtime."
            raise Unavailable("podman", message, "Run envbuild on the service's host, with no CONTAINER_HOST.")
        version = info["version"]["Version"]
        version_numbers = tuple(int(number) for number in re.findall(r"\d+", version))
        if version_numbers < _MINIMUM_VERSION:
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
        """The folder that Podman uses for copies of images, and which therefore has room for one."""
        return str(self.info["store"]["imageCopyTmpDir"])

    @property
    def _default_runtime(self) -> str:
        return str(self.info["host"]["ociRuntime"]["name"])

    @property
    def runtimes(self) -> list[str]:
        candidates = {self._default_runtime, *_PLAIN_RUNTIMES}
        return sorted(name for name in candidates if self.has_runtime(name))

    def has_runtime(self, name: str) -> bool:
        if name == self._default_runtime:
            return True
        # Podman cannot list its runtimes, but any command fails if it names an unknown runtime.
        result = self._once.do(("runtime", name), lambda: self.podman.run("ps", "--quiet", runtime=name))
        return result.exit_code == 0

    @property
    def plain_runtime(self) -> str | None:
        if self._default_runtime in _PLAIN_RUNTIMES:
            return self._default_runtime
        for name in _PLAIN_RUNTIMES:
            if self.has_runtime(name):
                return name
        return None

    @property
    def gives_unpushed_tags_digests(self) -> bool:
        return True

    @property
    def hides_other_platforms(self) -> bool:
        return False

    def inspect(self, reference: str) -> EngineImage | None:
        data = self._inspect_data(reference)
        if not data:
            return None
        image_id = f"sha256:{data['Id']}"
        content = Image.of_config(self._read_config(data))
        if not content:
            raise refusal(ADDRESS, f"{reference} has no image configuration")
        self.inspected[image_id] = content
        return EngineImage(image_id, content, size=data["Size"], repo_digests=_repo_digests(data))

    def stored_name(self, reference: str) -> str:
        """The full name under which Podman has an image. `podman load` and `podman tag` complete names differently."""
        candidates = _full_names(reference)
        if len(candidates) == 1:
            return candidates[0]
        data = self._inspect_data(reference) or {}
        tags = data.get("RepoTags") or ()
        for name in candidates:
            if name in tags:
                return name
        return candidates[0]

    def _inspect_data(self, reference: str) -> dict[str, Any] | None:
        """What `podman image inspect` prints, or None if there is no such image."""
        # Reading `info` first gives a clear error if this Podman is broken, remote or too old.
        self.info  # noqa: B018
        # Podman fails if any of the names is unknown, but still prints the images that it has found.
        result = self.podman.run("image", "inspect", "--", *_full_names(reference))
        images: list[dict[str, Any]] = json.loads(result.stdout or "[]")
        if images:
            return images[0]
        if "image not known" not in result.stderr:
            result.check()
        return None

    def config(self, image_id: str) -> bytes:
        data = self._inspect_data(image_id)
        if not data:
            raise refusal(ADDRESS, f"it has no image {image_id}")
        return self._read_config(data)

    def _read_config(self, data: dict[str, Any]) -> bytes:
        """Read an image's configuration from Podman's storage.

        No podman command shows SHELL and ONBUILD, and they are part of an image's content.
        """
        driver = data["GraphDriver"]
        file_name = "=" + base64.b64encode(f"sha256:{data['Id']}".encode()).decode()
        path_in_store = Path(f"{driver['Name']}-images", data["Id"], file_name)
        store = Path(self.info["store"]["graphRoot"])
        # A site may keep images in additional stores. The image's top layer is then STORE/DRIVER/ID/diff.
        top_layer = (driver["Data"] or {}).get("UpperDir")
        if top_layer and not (store / path_in_store).exists():
            store = Path(top_layer).parents[2]
        return (store / path_in_store).read_bytes()

    def tag(self, image: str, reference: str) -> None:
        source = self.inspect(image)
        if not source:
            raise refusal(ADDRESS, f"it has no image {image}")
        self.podman.check_output("tag", source.id, local_name(reference))

    def untag(self, reference: str) -> bool:
        tagged = self.inspect(reference)
        result = self.podman.transfer("rmi", self.stored_name(reference))
        if result.exit_code in (_NO_SUCH_IMAGE, _IMAGE_IN_USE):
            return False
        result.check()
        # Removing an image's last tag removes the image too.
        if tagged and not self.inspect(tagged.id):
            self.inspected.pop(tagged.id, None)
        return True

    def _list(self, subcommand: str, *options: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = json.loads(self.podman.check_output(subcommand, "--format=json", *options))
        return items

    def _images(self) -> list[dict[str, Any]]:
        return self._list("images", "--all", "--filter=manifest=false")

    def tags(self) -> set[str]:
        tags = set()
        for image in self._images():
            for name in image.get("Names") or ():
                tags.add(plain_name(name))
        return tags

    def image_ids(self) -> list[str]:
        # Podman lists an image once for each of its names.
        return list(dict.fromkeys(f"sha256:{image['Id']}" for image in self._images()))

    def is_published(self, name: ImageName, platform: str) -> bool:
        # A pull uses Podman's own logins and mirrors. For an image that Podman has, it fetches only the manifest.
        return self._pull(name, platform).exit_code == 0

    def _pull(self, name: ImageName, platform: str | None) -> PodmanResult:
        # Given a short name, Podman would search a list of registries, or ask the user.
        source = f"docker://{name.in_full()}"
        options = ["--quiet", f"--platform={platform or self.platform}"]
        return self.podman.transfer("pull", *options, source, temp_parent=self.temporary_folder)

    def pull(self, name: ImageName, platform: str | None = None) -> str | None:
        try:
            image_id = _pulled_image_id(self._pull(name, platform))
        except EngineRefusal as error:
            raise failed_pull(name, error, "podman") from None
        image = self.inspect(image_id)
        if name.digest or not image:
            return name.digest
        # Podman does not say which of the image's digests came from the registry, so ask for each.
        for digest in image.digests_in(name):
            if self.is_published(replace(name, tag=None, digest=digest), image.content.platform):
                return digest
        return None

    def save(self, reference: str) -> Iterator[bytes]:
        return self.podman.stream("save", "--quiet", "--format=docker-archive", self.stored_name(reference))

    def load(self, folder: Path) -> str:
        """Load one image in the format of `podman save --format docker-dir`, and return its id."""
        result = self.podman.transfer("pull", "--quiet", f"dir:{folder}", temp_parent=self.temporary_folder)
        return _pulled_image_id(result)

    def containers(self, *options: str) -> list[dict[str, Any]]:
        return self._list("ps", *options)

    def remove_orphans(self) -> None:
        containers = self.containers("--all", f"--filter=label={OWNER_LABEL}")
        orphans = [container["Id"] for container in containers if is_orphan(container["Labels"][OWNER_LABEL])]
        if orphans:
            self.podman.run(*REMOVE_CONTAINER, *orphans)


def _pulled_image_id(result: PodmanResult) -> str:
    result.check()
    return f"sha256:{result.stdout.split()[-1]}"


def _full_names(reference: str) -> list[str]:
    """Podman's names for everything that `reference` could mean to Docker. A local name comes before Docker Hub's."""
    if reference.startswith("sha256:"):
        return [reference]
    names = [local_name(reference), str(ImageName.parse(reference).in_full())]
    could_be_image_id = re.fullmatch(r"[0-9a-f]{12,64}", reference)
    if could_be_image_id:
        names.append(reference)
    return list(dict.fromkeys(names))


def _repo_digests(data: dict[str, Any]) -> list[str]:
    """The digest of a multi-platform index comes before that of one platform, because Docker names only the index."""
    names = [name for name in data["RepoDigests"] or () if not name.startswith(f"{_LOCAL}/")]
    return sorted(names, key=lambda name: name.endswith(data["Digest"]))
