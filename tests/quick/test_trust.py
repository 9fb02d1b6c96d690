"""What counts once it is known what is signed, and what a home takes for its own."""

import json
import shutil

import pytest

from envbuild.model import signature
from envbuild.model.evidence import Evidence, Host, Result, standing_failures
from envbuild.model.names import ImageName
from envbuild.model.release import next_release
from envbuild.model.signature import ENVELOPE, SIMPLE_SIGNING, Signature
from envbuild.model.trust import SignedHistory, is_valid_in_channel, trusted_evidence
from envbuild.releases.export_file import ExportFile
from tests.rig.homes import add_environment, add_result, session_in
from tests.rig.project import ROOT

MANIFEST = "a" * 64
JUNK = ("", "[]", "null", '{"payload": 1}', '{"payload": "W10="}', "[" * 100_000, "\ud800")


def record(time, **statuses):
    checks = [Result(name=name, status=status, detail="") for name, status in statuses.items()]
    return Evidence(manifest=MANIFEST, time=time, host=Host(name="gpu1"), checks=checks)


def test_of_an_unsigned_record_only_the_failures_count_until_a_signed_retest():
    mixed = record("1", pins="passed", matmul="failed")
    retest = record("2", matmul="passed").after([mixed])
    (kept,) = trusted_evidence([mixed, retest], signed=set())
    assert [(result.name, result.status) for result in kept.checks] == [("matmul", "failed")]
    assert standing_failures(trusted_evidence([mixed, retest], signed={retest.id})) == []


@pytest.mark.parametrize(
    ("signed_for", "holds"),
    [
        ("hub.example/ml/train:prod", True),
        ("hub.example/ml/train:staging", False),
        ("hub.example/dev/train:prod", False),
        ("abroad.example/any/name:prod", True),
        ("abroad.example/ml/train:staging", False),
        ("train:prod", True),
        ("Not a name", False),
    ],
)
def test_a_release_holds_in_its_channel_and_under_its_tag_in_another_registry(signed_for, holds):
    assert is_valid_in_channel(signed_for, ImageName.parse("hub.example/ml/train:prod")) is holds


def test_a_signature_passes_on_which_releases_were_not_signed():
    history, live, signed = SignedHistory(newest=4, unsigned=frozenset({2})), None, []
    for _ in range(6):
        live = next_release(live, "promote", MANIFEST, "someone")
        signed += [live.number] if history.has(live) else []
    assert (signed, history.unsigned_before(7)) == ([1, 3, 4], [2, 5, 6])


def test_a_claim_is_read_from_the_bytes_that_are_verified():
    image, first, second = ImageName("hub.example", "train", digest=f"sha256:{'b' * 64}"), record("1"), record("2")
    payload = signature.of_evidence(image, MANIFEST, [second], [first.id])
    signed = payload.signed("c2ln")
    assert signed.opened() == (payload.to_sign(), "c2ln")
    assert (signed.claim.subject, signed.claim.evidence) == (MANIFEST, {first.id, second.id})
    assert signed.is_about(image.digest) and not signed.is_filed_as("sbom", MANIFEST)


@pytest.mark.parametrize("media_type", [SIMPLE_SIGNING, ENVELOPE])
@pytest.mark.parametrize("content", JUNK, ids=range(len(JUNK)))
def test_what_is_malformed_claims_nothing(media_type, content):
    junk = Signature.model_construct(media_type=media_type, content=content, annotations={})
    assert (junk.claim, junk.opened()) == (None, (b"", ""))


def test_a_home_tells_its_own_evidence_from_what_it_has_received(tmp_path):
    manifest = add_environment(tmp_path, "a")
    add_result(tmp_path, manifest, "passed", "gpu1")
    ledger = session_in(tmp_path).ledger
    (own,) = ledger.evidence(manifest)
    other = own.model_copy(update={"time": "9"})
    ledger.add_received_evidence([own, other])
    assert [ledger.is_received(one) for one in (own, other)] == [False, True]


def test_only_what_runs_checks_records_evidence_as_this_homes_own():
    """Anything else calls `add_received_evidence`, or --sign would sign what was merely fetched."""
    callers = {path.name for path in (ROOT / "envbuild").rglob("*.py") if ".add_evidence(" in path.read_text("utf-8")}
    assert callers == {"ledger.py", "check_runs.py", "checking.py"}


def test_an_older_home_takes_no_evidence_for_its_own_since_it_may_have_been_imported(tmp_path):
    fixtures = ROOT / "tests/fixtures/format-1"
    manifest = json.loads((fixtures / "expected.json").read_text())["manifests"][0]
    shutil.copytree(fixtures / "home", tmp_path / "home")
    ledger = session_in(tmp_path / "home").ledger
    assert {ledger.is_received(one) for one in ledger.evidence(manifest)} == {True}


def test_an_export_of_format_2_opens_whole():
    fixtures = ROOT / "tests/fixtures/format-2"
    file = ExportFile(fixtures / "channel.envbuild")
    file.verify(lambda _: None)
    (history,) = file.bundle.channels
    releases = json.loads((fixtures / "expected.json").read_text())["releases"]
    assert [release.as_json() for release in history.releases] == releases
    assert (history.name, file.bundle.asked) == ("fixture:prod", [releases[-1]["manifest"]])
