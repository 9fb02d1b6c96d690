"""Finding the engine and the docker command."""

import hashlib
import http.server
import json
import os
import shutil
import ssl
import tempfile
import threading

import pytest

from envbuild.buildkit.docker import buildkit_program
from envbuild.engine.docker import DockerEngine
from envbuild.errors import BadInput, Unavailable
from envbuild.resources import ca_bundle
from tests.rig.servers import certificate, serving


class Answers(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_response(200)
        self.send_header("Api-Version", "1.41")
        self.end_headers()
        self.wfile.write(json.dumps({"Name": "remote", "ServerVersion": "26.1.5"}).encode())


@pytest.fixture
def config(tmp_path, monkeypatch, environment):
    (tmp_path / "docker").mkdir()
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "docker"


@pytest.fixture
def tls_context(tmp_path, config):
    """Makes the context `far`, as `docker context create` would, for an engine with a CA of its own."""
    pair = certificate(tmp_path)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*pair)
    server.socket = tls.wrap_socket(server.socket, server_side=True)

    def create(ca=pair[0], skip_verify=False):
        key = hashlib.sha256(b"far").hexdigest()
        meta, pems = config / "contexts/meta" / key, config / "contexts/tls" / key / "docker"
        meta.mkdir(parents=True)
        pems.mkdir(parents=True)
        endpoint = {"Host": f"tcp://127.0.0.1:{server.server_port}", "SkipTLSVerify": skip_verify}
        (meta / "meta.json").write_text(json.dumps({"Endpoints": {"docker": endpoint}}))
        if ca:
            shutil.copy(ca, pems / "ca.pem")

    with serving(server):
        yield create


@pytest.fixture
def other_ca(tmp_path):
    (tmp_path / "other").mkdir()
    return certificate(tmp_path / "other")[0]


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@pytest.mark.parametrize("settings", [{}, {"ca": None, "skip_verify": True}], ids=["own-ca", "skip-verify"])
def test_a_contexts_tls_settings_win_over_the_ca_for_indexes(tls_context, other_ca, monkeypatch, variable, settings):
    tls_context(**settings)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, str(other_ca))
    assert DockerEngine("far").name == "remote"


def test_the_ca_for_indexes_does_not_vouch_for_an_engine(tls_context, other_ca, tmp_path, monkeypatch):
    tls_context(ca=other_ca)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "server.crt"))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        DockerEngine("far").info  # noqa: B018


def test_a_ca_file_that_is_named_and_missing_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.crt"))
    with pytest.raises(BadInput, match=r"REQUESTS_CA_BUNDLE names .*absent\.crt"):
        ca_bundle()


def test_a_damaged_docker_config_does_not_lead_to_the_default_engine(config):
    (config / "config.json").write_text('{"currentContext": "far",')
    with pytest.raises(BadInput, match=r"config\.json is not valid JSON"):
        DockerEngine()


def test_an_engines_url_may_hold_no_password(config):
    with pytest.raises(BadInput, match="password") as caught:
        DockerEngine("tcp://user:s3cret/x@127.0.0.1:1")
    assert "s3cret" not in str(caught.value.as_json())


def test_only_the_first_docker_on_path_counts(tls_context, tmp_path, monkeypatch):
    tls_context()
    for folder, said in (("first", "the buildx component is missing"), ("second", "--secret")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "docker").write_text(f"#!/bin/sh\necho {said}")
        (tmp_path / folder / "docker").chmod(0o755)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    with pytest.raises(Unavailable, match="first/docker cannot build with BuildKit"):
        buildkit_program(DockerEngine("far"))
    monkeypatch.setenv("PATH", f"{tmp_path}/second")
    assert buildkit_program(DockerEngine("far")) == f"{tmp_path}/second/docker"


def test_closing_an_engine_removes_its_ssh_socket_and_thread(config, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        threads_before = set(threading.enumerate())
        engine = DockerEngine("ssh://gpu1.invalid")
        (thread,) = set(threading.enumerate()) - threads_before
        assert os.listdir(folder)
        engine.close()
        engine.close()
        thread.join(10)
        assert not os.listdir(folder)
        assert not thread.is_alive()


def test_why_ssh_failed_is_in_the_error_and_is_not_printed(config, tmp_path, monkeypatch, capfd):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text("#!/bin/sh\necho 'Permission denied (publickey).' >&2; exit 1")
    (tmp_path / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(Unavailable, match=r"ssh://gpu1\.invalid: Permission denied \(publickey\)") as caught:
        DockerEngine("ssh://gpu1.invalid").info  # noqa: B018
    assert "ssh" in caught.value.hint
    assert capfd.readouterr() == ("", "")
