"""What other programs read: JUnit files, SBOMs and standard output."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envbuild.model.evidence import Result
from envbuild.model.manifest import Inventory, parse_manifest
from envbuild.workflows.formats.junit import write_junit
from envbuild.workflows.formats.sbom import as_cyclonedx
from tests.rig.project import ROOT


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(text=st.text(st.characters() | st.sampled_from('\0\x1b\ufffe\uffff\ud800\udfff<&"]>')))
@example(text="\ufffe")
@example(text="\x1b")
def test_a_junit_file_is_well_formed_for_any_text(tmp_path_factory, text):
    path, text = tmp_path_factory.getbasetemp() / "junit.xml", f"(中{text})"
    write_junit(path, [(text, [Result.model_construct(name=text, status="failed", detail=text, output=text)])])
    suite, case, failure = list(ElementTree.parse(path).iter())[1:]
    written = [suite.get("name"), case.get("name"), case.get("classname"), failure.get("message"), failure.text]
    assert {(one[:2], one[-1]) for one in written} == {("(中", ")")}


def sbom_of(os):
    manifest = parse_manifest((ROOT / "tests/fixtures/format-1/manifest.json").read_text(), "manifest")
    inventory = Inventory(os=os, system={"dpkg": "1.21.1", "libc6": "2.35-0ubuntu3"}, packages={"app": "1"})
    text = as_cyclonedx(manifest.model_copy(update={"inventory": inventory}))
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    return json.loads(text)


@pytest.mark.parametrize(
    ("os", "name", "version"),
    [
        ("Debian GNU/Linux 12 (bookworm)", "debian", "12"),
        ("Debian GNU/Linux trixie/sid", "debian", None),
        ("Ubuntu 22.04.4 LTS", "ubuntu", "22.04"),
        ("Red Hat Enterprise Linux 9.4 (Plow)", "redhat", "9.4"),
        ("AlmaLinux 8.10 (Cerulean Leopard)", "alma", "8.10"),
        ("Rocky Linux 9.3 (Blue Onyx)", "rocky", "9.3"),
        ("CentOS Stream 9", "centos-stream", "9"),
        ("openEuler 22.03 (LTS-SP4)", "openeuler", "22.03"),
        ("Kylin Linux Advanced Server V10 (Lance)", "kylin", "10"),
    ],
)
def test_the_sbom_names_the_operating_system_as_scanners_do(os, name, version):
    bom = sbom_of(os)
    (system,) = [one for one in bom["components"] if one["type"] == "operating-system"]
    assert (system["name"], system.get("version")) == (name, version)
    (held,) = [one["dependsOn"] for one in bom["dependencies"] if one["ref"] == system["bom-ref"]]
    assert held == [f"pkg:deb/{name}/dpkg@1.21.1", f"pkg:deb/{name}/libc6@2.35-0ubuntu3"]


@pytest.mark.parametrize("os", [None, "", " "])
def test_an_unknown_operating_system_is_not_made_up(os):
    assert [one["type"] for one in sbom_of(os)["components"]] == ["library"] * 3


@pytest.mark.parametrize("arguments", [["check"], ["check", "--json"], ["schema"]])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_under_standard_output_is_named(project, arguments, unbuffered):
    project.env["PYTHONUNBUFFERED"] = unbuffered
    project.matrix()
    with open("/dev/full", "w") as full:
        process = project.start(*arguments, stdout=full)
    error, hint = process.communicate()[1].splitlines()
    assert (process.returncode, error) == (3, "error: No space is left for standard output.") and "gc" not in hint


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_on_a_full_disk_end_the_same_way(project, option):
    project.env["PYTHONUNBUFFERED"] = ""
    with open("/dev/full", "w") as full:
        process = project.start(option, stdout=full)
    assert process.communicate()[1].startswith("error: No space is left for standard output.")
    assert process.returncode == 3


def test_a_full_disk_under_both_streams_leaves_the_exit_code(project):
    with open("/dev/full", "w") as full:
        assert project.start("check", "absent.yaml", stdout=full, stderr=subprocess.STDOUT).wait() == 2
