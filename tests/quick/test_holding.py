"""--holding and --live, on this home's records."""

import pytest

from envbuild.errors import BadInput
from envbuild.model.holding import PackageQuery
from envbuild.model.manifest import Inventory
from tests.rig import invented
from tests.rig.homes import session_in

DEBIAN = Inventory(
    packages={"numpy": "1.26.4", "torch": "2.13.0+cpu", "torch-musa": "2.11.0.post1", "triton": "3.2.0rc1"}
    | {"pytz": "2004d"},
    system=invented.DEBIAN | {"libstdc++6": "12.2.0-14", "libc6:i386": "2.36-9+deb12u10"},
)
OPEN_EULER = Inventory(system={"openssl-libs": "1.1.1wa-10.oe2203sp4", "NetworkManager": "1.32.12-21.oe2203"})


@pytest.mark.parametrize(
    ("inventory", "yes", "no"),
    [
        (DEBIAN, "numpy", "num"),
        (DEBIAN, "numpy<2", "numpy>=2"),
        (DEBIAN, " NumPy >= 1.9 , < 1.27", "numpy>=1.9,<1.26"),
        (DEBIAN, "numpy==1.26.*", "numpy==1.2.*"),
        (DEBIAN, "numpy~=1.20", "numpy~=1.20.0"),
        (DEBIAN, "torch==2.13", "torch==2.13.0+musa"),
        (DEBIAN, "torch_musa>=2.11", "torch.musa<2.9"),
        (DEBIAN, "triton>=3", "triton>=3.2.0"),
        (DEBIAN, "triton<3.2", "triton<3.2.0rc1"),
        (DEBIAN, "pytz<2005", "pytz>2005"),
        (DEBIAN, "libssl*<3.0.13", "libssl<3.0.13"),
        (DEBIAN, "libssl3==3.0.11", "libssl3>3.0.11"),
        (DEBIAN, "libssl3~=3.0.2", "libssl3~=3.1.0"),
        (DEBIAN, "libssl3<3.0.11-1", "libssl3<3.0.11-1~deb12u2"),
        (DEBIAN, "libssl3<1:1.0", "libssl3<1.0"),
        (DEBIAN, "zlib1g<1.3", "zlib1g>1:1.3"),
        (DEBIAN, "zlib1g==1.2.13.*", "zlib1g!=1.2.*"),
        (DEBIAN, "libstdc++6>=12", "libstdc++6<9"),
        (DEBIAN, "libc6>2.36-9+deb12u3", "libc6<2.36-9+deb12u3"),
        (OPEN_EULER, "openssl-libs<1:1.1.1wa-11.oe2203sp4", "openssl-libs<1:1.1.1wa-9.oe2203sp4"),
        (OPEN_EULER, "openssl*==1.1.1.*", "openssl*>=3"),
        (OPEN_EULER, "networkmanager>1.32.a", "networkmanager<1.32.a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_versions_are_compared_by_the_rules_of_their_kind(inventory, yes, no):
    assert len(PackageQuery.parse(yes).found_in(inventory)) == 1
    assert PackageQuery.parse(no).found_in(inventory) == []


@pytest.mark.parametrize(
    "text", ["", "<2", "numpy=2", "numpy 2", "numpy<", "numpy<two", "numpy<2.*", "numpy~=2", "numpy<2,", "a[b]", "a＜2"]
)
def test_a_question_that_cannot_be_read_is_refused(text):
    with pytest.raises(BadInput, match="is not a package's name"):
        PackageQuery.parse(text)


def test_the_filters_work_on_this_homes_records(project):
    ledger = session_in(project.home).ledger
    versions = {"first": "1.24.0", "target": "1.26.4", "live": "2.3.5", "spare": "1.26.4"}
    built = {cell: ledger.add_manifest(invented.manifest(cell, {"numpy": one})) for cell, one in versions.items()}
    for cell in ("first", "target", "live"):
        invented.release(ledger, "train:prod", built[cell])

    def cells(*flags):
        return [one["cell"] for one in project("list", *flags)["manifests"]]

    assert cells("--live") == ["target", "live"]
    assert cells("--holding", "numpy<2") == ["first", "target", "spare"]
    assert cells("--holding", "numpy<2", "--holding", "zlib1g>2") == []
    (found,) = project("list", "--live", "--holding", "numpy<2")["manifests"]
    assert (found["channels"], found["holding"]) == (
        ["train:prod~1"],
        [{"kind": "package", "name": "numpy", "version": "1.26.4"}],
    )
    assert "libssl3 3.0.11-1~deb12u2" in project.text("list", "--holding", "libssl*")
    assert project("list", "--holding", "numpy>3")["warnings"] == []
    assert "any version of 'nunpy'" in project("list", "--holding", "nunpy<2")["warnings"][0]
