"""Retries, messages and certificates of the registry client."""

import json
import os
import signal
import ssl
import subprocess
import threading
import warnings
from unittest import mock

import pytest

from envbuild.errors import Unavailable
from envbuild.model.names import ImageName
from envbuild.places import registry_http
from envbuild.places.blobs import Blob
from envbuild.places.repository import Repository
from envbuild.progress import Progress
from tests.rig.fronts import Answer, Front, Harbor, refusal
from tests.rig.homes import add_environment
from tests.rig.resolving import Transcript
from tests.rig.servers import serve

MAINTENANCE = Answer(200, b"<html><h1>Back at 06:00</h1></html>", {"Content-Type": "text/html"})


@pytest.fixture
def pauses(monkeypatch):
    """Noted, and not waited for."""
    asked = []
    monkeypatch.setattr(registry_http.tasks, "pause", asked.append)
    return asked


@pytest.fixture
def harbor(registry):
    with Harbor(registry) as running:
        yield running


def repository(host, progress=None):
    return Repository(ImageName(host, "train"), progress or Progress())


@pytest.mark.parametrize("trouble", [refusal(429), refusal(500), MAINTENANCE, None], ids=["429", "500", "page", "cut"])
def test_every_request_of_an_upload_is_tried_again(harbor, pauses, trouble):
    failed, blob, progress = set(), Blob.of(os.urandom(5000)), Transcript()

    def each_kind_once(request, answer):
        kind = (request.method, request.kind, "Authorization" in request.headers)
        if kind in failed:
            return answer()
        failed.add(kind)
        return trouble

    harbor.fault = each_kind_once
    repository(harbor.host, progress).for_writing().upload(blob)
    assert blob.descriptor.sha256 in harbor.blobs() and {kind[0] for kind in failed} == {"GET", "HEAD", "POST", "PUT"}
    assert len(pauses) == len(failed) == sum("to try again" in line for line in progress.lines)


def test_retry_after_is_obeyed_aloud_and_within_bounds(harbor, pauses):
    progress = Transcript()
    harbor.fault = lambda _, answer: answer() if pauses else refusal(429, "TOOMANYREQUESTS", Retry_After="20")
    assert repository(harbor.host, progress).get("prod") is None
    assert pauses == [20] and "TOOMANYREQUESTS" in progress.lines[0] and "20 s" in progress.lines[0]
    harbor.fault = lambda *_: refusal(429, Retry_After="21600")
    with pytest.raises(Unavailable, match="a wait of 21600 s"):
        repository(harbor.host).get("prod")
    assert pauses == [20]


@pytest.mark.parametrize(
    ("path", "answer", "said"),
    [
        ("/token", refusal(503, message="core is restarting"), "token service .* 503: UNAVAILABLE: core is restarting"),
        ("/token", MAINTENANCE, "token service .* Back at 06:00"),
        ("/v2/", MAINTENANCE, "not a registry's: Back at 06:00"),
        ("/v2/", Answer(200, b"upgrading", {"Content-Type": "text/plain"}), "not a registry's: upgrading"),
        ("/v2/", refusal(400, "DENIED", "quota exceeded"), "400: DENIED: quota exceeded"),
    ],
)
def test_an_error_has_the_registrys_own_words_and_no_advice_to_log_in(harbor, pauses, path, answer, said):
    harbor.fault = lambda request, usual: answer if request.path.startswith(path) else usual()
    with pytest.raises(Unavailable, match=said) as caught:
        repository(harbor.host).tags()
    assert "docker login" not in caught.value.hint and len(pauses) <= len(registry_http.PAUSES)


def test_a_download_that_breaks_off_goes_on_from_there(registry, pauses):
    data = os.urandom(5 << 20)

    def cut_short(request, usual):
        answer = usual()
        if request.method == "GET" and len(answer.body) > 2 << 20:
            answer.cut_at = 2 << 20
        return answer

    with Front(registry) as front:
        client, front.fault = repository(front.host), cut_short
        client.upload(Blob.of(data))
        assert b"".join(client.blob(Blob.of(data).descriptor).open()) == data and len(pauses) == 2


def test_a_stalled_registry_is_named_and_ctrl_c_ends_the_wait(new_project, registry):
    project, thaw = new_project(None), threading.Event()
    with Front(registry) as front:
        front.fault = lambda *_: thaw.wait(60) and None
        process = project.start("promote", add_environment(project.home, "a"), f"{front.host}/train:prod")
        assert process.stderr.readline() == f"waiting for the registry {front.host}\n"
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=10)
        thaw.set()
    assert process.returncode == 130


@pytest.fixture
def private_ca(tmp_path, monkeypatch):
    """A server whose CA is made as Harbor's guide says, with no key usage."""
    script = """
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -days 2 -keyout ca.key -out ca.crt
    openssl req -newkey rsa:2048 -nodes -subj /CN=rig -keyout server.key -out server.csr
    echo subjectAltName=IP:127.0.0.1 > names
    openssl x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -extfile names -out server.crt"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "config/docker").mkdir(parents=True)
    with serve(tmp_path / "config", tls=(tmp_path / "server.crt", tmp_path / "server.key")) as server:
        host = server.url.removeprefix("https://")
        with pytest.raises(Unavailable, match="CERTIFICATE"):
            repository(host).get("prod")
        yield host
        assert "/v2/train/manifests/prod" in server.requests


def test_a_ca_in_rootless_dockers_folder_is_trusted_even_where_python_is_strict(private_ca, tmp_path):
    folder = tmp_path / "config/docker/certs.d" / private_ca
    folder.mkdir(parents=True)
    (tmp_path / "ca.crt").rename(folder / "ca.crt")
    usual = ssl.create_default_context

    def as_from_python_3_13(*arguments, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    with mock.patch.object(ssl, "create_default_context", as_from_python_3_13):
        assert repository(private_ca).get("prod") is None


@pytest.mark.parametrize("way", ["variable", "name", "range"])
def test_an_insecure_registry_may_have_any_certificate(private_ca, tmp_path, monkeypatch, way):
    if way == "variable":
        monkeypatch.setenv("ENVBUILD_INSECURE_REGISTRIES", f"other.example, {private_ca}")
    else:
        listed = private_ca if way == "name" else "127.0.0.0/8"
        (tmp_path / "config/docker/daemon.json").write_text(json.dumps({"insecure-registries": [listed]}))
    assert repository(private_ca).get("prod") is None


def test_an_insecure_registry_causes_no_warning_and_leaves_the_programs_filters_alone(private_ca, monkeypatch):
    monkeypatch.setenv("ENVBUILD_INSECURE_REGISTRIES", private_ca)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        assert repository(private_ca).get("prod") is None
        assert warnings.filters == filters
    assert [warning for warning in caught if "Unverified" in str(warning.message)] == []
