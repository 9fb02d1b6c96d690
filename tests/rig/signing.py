"""The real cosign, with key pairs, and with its way out of this machine leading to a server that notes and refuses."""

import base64
import contextlib
import http.server
import json
import os
import subprocess

import pytest

from tests.rig.engine import CACHE
from tests.rig.servers import serving

VERSIONS = ("2.6", "3.0")
PASSWORD = "s3cret"
needs_cosign = pytest.mark.skipif(not (CACHE / "cosign-3.0").is_dir(), reason="cosign comes by micromamba")


class _Outside(http.server.BaseHTTPRequestHandler):
    """A proxy that lets nothing through, and a stand-in for Rekor."""

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.attempts.append(self.path)
        self.send_error(403)

    do_GET = do_CONNECT

    def do_POST(self):
        entry = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.entries.append(json.loads(entry))
        logged = {"body": base64.b64encode(entry).decode(), "integratedTime": 1, "logID": "0" * 64, "logIndex": 7}
        answer = json.dumps({"f" * 64: logged | {"verification": {"signedEntryTimestamp": "AAAA"}}}).encode()
        self.send_response(201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


class Cosign:
    def __init__(self, folder, outside):
        self.folder, self.outside = folder, outside
        self.url = f"http://127.0.0.1:{outside.server_port}"
        self._calls = folder / "calls"
        for version in VERSIONS:
            launcher = folder / version / "cosign"
            launcher.parent.mkdir()
            launcher.write_text(
                f'#!/bin/sh\necho "$1" >> {self._calls}\nunset NO_PROXY no_proxy\nexport HOME={folder}\n'
                f"export HTTP_PROXY={self.url} HTTPS_PROXY={self.url}\n"
                f'exec {CACHE}/cosign-{version}/bin/cosign "$@"\n'
            )
            launcher.chmod(0o755)
        for name in ("ours", "theirs"):
            assert self.run("2.6", "generate-key-pair", f"--output-key-prefix={folder / name}").returncode == 0
        self.sign, self.key = ("--sign", folder / "ours.key"), ("--key", folder / "ours.pub")
        self.other_sign, self.other_key = ("--sign", folder / "theirs.key"), ("--key", folder / "theirs.pub")

    def install(self, project, version="3.0"):
        project.env |= {"PATH": f"{self.folder / version}:{project.env['PATH']}", "COSIGN_PASSWORD": PASSWORD}
        return project

    def run(self, version, *arguments):
        """As someone who has never heard of envbuild. What that asks of the outside is not held against envbuild."""
        env, before = {"PATH": os.environ["PATH"], "COSIGN_PASSWORD": PASSWORD}, len(self.outside.attempts)
        done = subprocess.run([self.folder / version / "cosign", *arguments], env=env, capture_output=True, text=True)
        del self.outside.attempts[before:]
        return done

    def verifies(self, version, image, *options):
        return self.run(version, "verify", *self.key, "--insecure-ignore-tlog", *options, image).returncode == 0

    def attested(self, version, image, kind):
        """The predicates."""
        done = self.run(version, "verify-attestation", *self.key, "--insecure-ignore-tlog", f"--type={kind}", image)
        assert done.returncode == 0, done.stderr
        statements = (base64.b64decode(json.loads(line)["payload"]) for line in done.stdout.splitlines())
        return [json.loads(statement)["predicate"] for statement in statements]

    @contextlib.contextmanager
    def counting(self):
        """The list is filled with cosign's commands when the block ends."""
        self._calls.write_text("")
        calls = []
        yield calls
        calls += self._calls.read_text().split()


@contextlib.contextmanager
def cosign_in(folder):
    with serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Outside)) as outside:
        outside.attempts, outside.entries = [], []
        yield Cosign(folder, outside)
        assert outside.attempts == [], "cosign has tried to reach another machine"
