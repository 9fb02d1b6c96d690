"""Records of environments that were never built, with results that no card gave, for tests that only read records."""

import hashlib

from envbuild.matrix.load import load_matrix
from envbuild.model import release as rules
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host, Result
from envbuild.model.manifest import Annotations, CheckDefinition, Inventory, Manifest
from envbuild.model.names import ImageName
from envbuild.model.proving import RunOptions
from envbuild.places.repository import Repository
from envbuild.releases.registry_records import RemoteRecords
from tests.rig.homes import session_in

MATRIX_OF_200 = """
name: train
stack: musa
base: example/sdk:1
axes:
  sdk: [4.3.2, 4.3.6, 5.1, 5.2]
  torch: [2.5.0, 2.7.1, 2.9.0, 2.9.1, 2.11]
  torch_musa: [2.5.0, 2.7.1, 2.9.0, 2.9.1, 2.11.0.post1]
  gpu: [S4000, S5000]
"""
LIVE = "gpuS5000-sdk5.2-torch2.9.1-torch_musa2.9.1"
NEWEST = "gpuS5000-sdk5.2-torch2.11-torch_musa2.11.0.post1"
AWKWARD_PLACES = (
    *("rule", "source", "package", "version"),
    *("driver", "card", "host", "detail", "user", "approver", "reason"),
)
DEBIAN = {"dpkg": "1.21.22", "libssl3": "3.0.11-1~deb12u2", "zlib1g": "1:1.2.13.dfsg-1"}


def manifest(cell, packages, *, system=DEBIAN, name="train", sdk=None, **annotations):
    return Manifest(
        name=name,
        cell=cell,
        platform="linux/amd64",
        layers=[hashlib.sha256(cell.encode()).hexdigest()],
        config={},
        inventory=Inventory(os="Debian 12", python="3.10.12", sdk=sdk, packages=packages, system=system),
        run=RunOptions(),
        checks=[CheckDefinition(name="matmul", timeout=1)],
        annotations=Annotations(created=now(), envbuild="test", **annotations),
    )


def evidence(manifest, status, driver, *, card="stand-in A", host="stand-in-1", detail="the product is wrong"):
    result = Result(name="matmul", status=status, detail=detail if status == "failed" else "fine")
    place = Host(name=host, driver=driver, devices=[card], model=card)
    return Evidence(manifest=manifest.id, time=now(), host=place, checks=[result])


def release(ledger, channel, manifest, reason="", **fields):
    """On a channel of the home's own."""
    promotion = rules.next_release(ledger.history(channel).live, "promote", manifest.id, "ci@build-1", reason)
    ledger.add_releases(channel, [promotion.model_copy(update=fields)])


def a_teams_home(project):
    """For a matrix of 200 cells. Returns the manifests of those that are not rejected, by cell."""
    matrix = load_matrix(project.write("envbuild.yaml", MATRIX_OF_200))
    ledger = session_in(project.home).ledger
    built = {}
    with ledger.db.transaction():
        for cell in matrix.cells:
            if cell.verdict != "rejected":
                built[cell.name] = ledger.add_manifest(_built_for(cell), latest=True)
                ledger.add_evidence(_results_for(cell, built[cell.name]))
        old, new = built["gpuS5000-sdk4.3.6-torch2.9.0-torch_musa2.9.0"], built[NEWEST]
        release(ledger, "train:prod", old, "as found")
        release(ledger, "train:prod", built[LIVE], "CHG-1042: SDK 5.2", approver="change board", drivers=["3.3.5"])
        release(ledger, "train:prod", new, "CHG-1077: torch 2.11")
        history = ledger.history("train:prod")
        back = rules.rollback_release(history.live, history.release(2), "on-call@ops-1", "loss is NaN since 02:10")
        ledger.add_releases("train:prod", [back])
        release(ledger, "train:next", new, "trying the new driver")
    return built


def _built_for(cell):
    torch = cell.axes["torch"]
    packages = {"torch": torch, "torch-musa": cell.axes["torch_musa"], "torchvision": "0.24.0", "pillow": "11.3.0"}
    packages["numpy"] = "2.3.5" if torch == "2.11" else "1.26.4"
    return manifest(cell.name, packages, sdk=cell.axes["sdk"], stack="musa", axes=cell.axes, verdict=cell.verdict)


def _results_for(cell, manifest):
    if cell.axes["gpu"] == "S4000":
        if cell.verdict == "supported":
            yield evidence(manifest, "passed", "3.3.5", card="stand-in B", host="stand-in-3")
    elif cell.verdict == "supported":
        yield evidence(manifest, "passed", "3.3.5")
        yield evidence(manifest, "failed" if cell.name == NEWEST else "passed", "3.4.0", host="stand-in-2")
    elif cell.axes["torch"] == "2.7.1" and cell.axes["torch_musa"] == "2.9.0":
        yield evidence(manifest, "failed", "3.3.5")


def awkward(place):
    """Text that would be markup, in HTML, in a script or in Markdown. Its addresses are files beside the page."""
    html = """"'></script></style><img src=x.png onerror=document.title=1> &lt; <!--"""
    return f"{place} {html} | \\| `a` **b** _c_ ~~d~~ ![e](x.png) $f$\n\n# g \u202e中文"


def as_shown(text):
    return " ".join(text.split()).replace("\u202e", "\\u202e")


def an_awkward_home(project):
    project.matrix(rules=[{"verdict": "supported", "reason": awkward("rule"), "source": as_shown(awkward("source"))}])
    ledger = session_in(project.home).ledger
    old = ledger.add_manifest(manifest("default", {}))
    new = ledger.add_manifest(manifest("default", {awkward("package"): awkward("version")}))
    where = {name: awkward(name) for name in ("card", "host", "detail")}
    ledger.add_evidence([evidence(new, "failed", awkward("driver"), **where)])
    release(ledger, "train:prod", old)
    release(ledger, "train:prod", new, awkward("reason"), user=awkward("user"), approver=awkward("approver"))


class _OnDisk(Repository):
    """Writes into the test registry's own folder, which takes a hundredth of the time of its API."""

    def __init__(self, registry, path, progress):
        super().__init__(ImageName(registry.host, path), progress)
        self._root = registry.folder / "data/docker/registry/v2"
        self._images = {}

    def _write(self, path, data):
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        (self._root / path).write_bytes(data)

    def _store(self, data, *links):
        sha256 = hashlib.sha256(data).hexdigest()
        self._write(f"blobs/sha256/{sha256[:2]}/{sha256}/data", data)
        for link in links:
            self._write(f"repositories/{self.name.path}/{link.format(sha256)}/link", f"sha256:{sha256}".encode())

    def upload(self, blob, mount_from=None):
        self._store(b"".join(blob.open()), "_layers/sha256/{}")

    def put(self, tag, image, before_each_try=None):
        self._images[tag] = image
        self._store(image.raw, "_manifests/revisions/sha256/{}", f"_manifests/tags/{tag}/current")

    def get(self, reference):
        return self._images.get(reference)

    def tags(self, *, again=False):
        return frozenset()


def publish_quickly(home, registry, path, records):
    """`records` are pairs of a manifest and its evidence. No image is pushed."""
    session = session_in(home)
    repository = _OnDisk(registry, path, session.progress)
    for one, results in records:
        # A session remembers every name that it has written, and searches them for each record.
        RemoteRecords(session_in(home), repository).publish(one, results)
