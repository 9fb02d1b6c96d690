"""What a home holds is checked before it is believed."""

import contextlib
import shutil
import sqlite3

import pytest

from envbuild import locks
from envbuild.model.release import next_release, rollback_release
from envbuild.progress import Progress
from tests.rig.homes import add_environment, add_result, session_in
from tests.rig.project import ROOT


@pytest.fixture
def released(project):
    """Three promotions, and a rollback to the second."""
    ids = [add_environment(project.home, name) for name in "abc"]
    add_result(project.home, ids[0], "failed", "gpu1")
    releases = [None]
    for manifest in ids:
        releases.append(next_release(releases[-1], "promote", manifest, "user"))
    releases.append(rollback_release(releases[3], releases[2], "user"))
    session_in(project.home).ledger.add_releases(project.channel, releases[1:])
    return ids


def alter(project, statement):
    with contextlib.closing(sqlite3.connect(project.home / "state.db")) as database, database:
        assert database.execute(statement).rowcount


def finding(project, name):
    return next(one for one in project("doctor", code=None)["findings"] if one["name"] == name)


def stored(project):
    return sorted(path.name for path in (project.home / "store/sha256").iterdir())


BROKEN_CHAINS = {
    "live-parent": """UPDATE releases SET json = replace(json, '"parent": 1', '"parent": 3') WHERE number = 4""",
    "earlier-parent": """UPDATE releases SET json = replace(json, '"parent": 1', '"parent": 2') WHERE number = 2""",
    "user": "UPDATE releases SET json = replace(json, ': \"user\"', ': \"else\"') WHERE number = 3",
    "not-json": "UPDATE releases SET json = '{' WHERE number = 2",
    "gap": "DELETE FROM releases WHERE number = 3",
    "head-gone": "DELETE FROM heads",
    "last-gone": "DELETE FROM releases WHERE number = 4",
}
OTHER_DAMAGE = {
    "manifest": "UPDATE manifests SET json = 'not json'",
    "manifest-gone": "DELETE FROM manifests",
    "evidence": "UPDATE evidence SET json = replace(json, 'failed', 'passed')",
    "copy": "UPDATE copies SET json = ''",
}


@pytest.mark.parametrize("damage", BROKEN_CHAINS)
def test_a_broken_chain_stops_a_rollback_and_shows_in_the_history(project, released, damage):
    alter(project, BROKEN_CHAINS[damage])
    for command in ("rollback", "history"):
        assert project(command, project.channel, code=1)["error"]["code"] == "damaged-history"


@pytest.mark.parametrize("damage", BROKEN_CHAINS | OTHER_DAMAGE)
def test_with_a_damaged_record_doctor_says_so_and_gc_deletes_nothing(project, released, damage):
    alter(project, (BROKEN_CHAINS | OTHER_DAMAGE)[damage])
    before = stored(project)
    assert finding(project, "records")["status"] == "failed" and project.code == 1
    assert "gc removed nothing" in project.error("gc", "--accept-loss") and stored(project) == before


def test_gc_keeps_a_live_layer_whose_record_is_lost(project, released):
    alter(project, "DELETE FROM parts WHERE compression = 'gzip'")
    before = stored(project)
    assert "backup" in finding(project, "records")["message"]
    assert "gc removed nothing" in project.error("gc") and stored(project) == before


def test_a_parent_that_was_altered_before_the_upgrade_is_found_too(project):
    shutil.copytree(ROOT / "tests/fixtures/format-1/home", project.home)
    alter(project, """UPDATE releases SET json = replace(json, '"parent": 1', '"parent": 2') WHERE number = 2""")
    assert "a parent that it cannot have" in project.error("rollback", "fixture:prod")


@pytest.mark.parametrize(
    "lose", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")], ids=["gone", "empty"]
)
def test_lost_records_stay_noticed_until_the_backup_is_back(project, released, lose):
    assert finding(project, "records")["status"] == "ok"
    backup, before = (project.home / "state.db").read_bytes(), stored(project)
    lose(project.home / "state.db")
    add_environment(project.home, "later")
    assert "Records are missing" in finding(project, "records")["message"]
    assert "--accept-loss" in project.error("gc") and set(before) < set(stored(project))
    (project.home / "state.db").write_bytes(backup)
    assert finding(project, "records")["status"] == "ok"


def test_reading_a_manifest_file_puts_nothing_on_record(project):
    file = ROOT / "tests/fixtures/format-1/manifest.json"
    for command in (("verify", file), ("show", file), ("diff", file, file)):
        project(*command, code=None)
    assert project("list")["manifests"] == []


def test_the_wait_for_another_command_is_named_and_ends(project):
    project.env["ENVBUILD_LOCK_TIMEOUT"] = "1"
    with session_in(project.home).lock(f"channel {project.channel}", ""):
        assert "Gave up waiting for another change to" in project.error("rollback", project.channel, code=3)
    assert project.stderr.startswith("waiting for another change")
    with (
        locks.hold(project.folder, "", Progress(), shared=True),
        locks.hold(project.folder, "", Progress(), shared=True),
    ):
        assert "no releases" in project.error("rollback", project.channel)
