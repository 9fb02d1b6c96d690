"""What format 1 stored must open in every later release. Never make the fixtures anew; add others beside them."""

import hashlib
import json
import shutil
import sqlite3
import tarfile

import pytest

from envbuild.errors import BadInput
from envbuild.home.ledger import Ledger
from envbuild.home.store import Store
from envbuild.matrix.load import load_matrix
from envbuild.matrix.lockfile import read_lock, write_lock
from envbuild.matrix.staleness import why_stale
from envbuild.model.manifest import Manifest, parse_manifest
from envbuild.model.trust import NO_KEYS
from envbuild.progress import Progress
from envbuild.releases.export_file import ExportFile
from envbuild.session import Session
from envbuild.workflows.import_ import import_
from tests.rig.project import ROOT

FIXTURES = ROOT / "tests/fixtures/format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def test_the_state_folder_opens_whole(project):
    shutil.copytree(FIXTURES / "home", project.home)
    assert [one["id"] for one in project("list")["manifests"]] == EXPECTED["manifests"]
    assert project("history", "fixture:prod")["releases"] == EXPECTED["releases"]
    shown = project("show", "fixture@app1")
    assert (shown["packages"], shown["standing"]) == ({"app": "1"}, "passed")


def test_the_lock_is_still_fresh_and_is_written_back_the_same(tmp_path):
    lock = read_lock(FIXTURES / "envbuild.lock")
    specs = load_matrix(FIXTURES / "envbuild.yaml").specs
    assert [why_stale(spec, lock.cells[name], Store(tmp_path)) for name, spec in specs.items()] == [None]
    write_lock(tmp_path / "again.lock", lock.cells)
    assert (tmp_path / "again.lock").read_text() == (FIXTURES / "envbuild.lock").read_text()


def test_the_manifest_file_keeps_its_id():
    manifest = parse_manifest((FIXTURES / "manifest.json").read_text(), "f")
    assert manifest.id == manifest.in_oldest_format().id == EXPECTED["manifests"][0]


@pytest.mark.parametrize(
    ("pins", "built_from"), [({"removed": ["a"]}, {}), ({"editable": {"a": "/a"}}, {}), ({}, {"a": {"network": True}})]
)
def test_a_manifest_with_a_field_of_format_2_says_so_and_opens(pins, built_from):
    data = json.loads((FIXTURES / "manifest.json").read_text())
    old_id = data.pop("id")
    data["checks"][0]["pins"] |= pins
    stored = Manifest.model_validate(data | {"built_from": built_from}).in_oldest_format().stored()
    assert stored["format"] == 2
    assert parse_manifest(json.dumps(stored), "f").id == stored["id"] != old_id


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (('"format": 1', '"format": 3'), "Upgrade"),
        (('  "cells"', '<<<<<<< ours\n  "cells"'), "merge conflict"),
        (('"file": "', '"file": "$(id) '), "damaged"),
    ],
)
def test_a_lock_that_cannot_be_trusted_is_refused(tmp_path, change, said):
    (tmp_path / "m.lock").write_text((FIXTURES / "envbuild.lock").read_text().replace(*change))
    with pytest.raises(BadInput) as caught:
        read_lock(tmp_path / "m.lock")
    assert said in caught.value.message + caught.value.hint


def test_a_newer_state_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "state.db").execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="format 99"):
        Ledger(tmp_path / "state.db")


EXPORT = (FIXTURES / "channel.envbuild").read_bytes()


def sealed(body):
    return body + b"envbuild-export sha256:" + hashlib.sha256(body).hexdigest().encode() + b"\n"


def with_first_blob(**changes):
    """Only that member's header differs, so that nothing else is wrong with the file."""
    with tarfile.open(FIXTURES / "channel.envbuild") as archive:
        member = archive.getmembers()[1]
    for name, value in changes.items():
        setattr(member, name, value)
    return sealed(EXPORT[: member.offset] + member.tobuf(tarfile.USTAR_FORMAT) + EXPORT[member.offset_data : -88])


def with_blob_altered():
    with tarfile.open(FIXTURES / "channel.envbuild") as archive:
        start = archive.getmembers()[1].offset_data
    return sealed(EXPORT[:start] + b"?" + EXPORT[start + 1 : -88])


def test_a_header_that_is_written_anew_and_unchanged_is_accepted(tmp_path):
    (tmp_path / "export").write_bytes(with_first_blob())
    file = ExportFile(tmp_path / "export")
    file.verify(lambda _: None)
    assert [release.as_json() for release in file.bundle.releases] == EXPECTED["releases"]


def test_the_export_is_whole():
    file = ExportFile(FIXTURES / "channel.envbuild")
    file.verify(lambda _: None)
    assert [release.as_json() for release in file.bundle.releases] == EXPECTED["releases"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "cut short"),
        (EXPORT[:-1], "cut short"),
        (EXPORT[: len(EXPORT) // 2], "cut short"),
        (EXPORT[:-200] + b"x" + EXPORT[-199:], "checksum does not match"),
        (EXPORT.replace(b'"promote"', b'"adopt"  ', 1), "checksum does not match"),
        (with_blob_altered(), r"blob \w+ was altered"),
        (sealed(EXPORT[:-88].replace(b'"number": 1', b'"number": 7')), "history"),
        (with_first_blob(name="../outside"), "holds '../outside', which its index does not list"),
        (with_first_blob(type=tarfile.SYMTYPE, linkname="../outside"), "not a plain file"),
    ],
    ids=["empty", "last-byte", "half", "padding", "index", "blob", "history", "path", "link"],
)
def test_a_cut_or_altered_export_is_refused_whole(tmp_path, monkeypatch, data, said):
    monkeypatch.setenv("ENVBUILD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    (tmp_path / "export").write_bytes(data)
    session = Session(Progress())
    with pytest.raises(BadInput, match=said):
        import_(session, tmp_path / "export", None, NO_KEYS, with_history=True)
    assert (session.ledger.manifests(), session.store.digests()) == ([], [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "home"]
