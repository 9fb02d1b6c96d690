"""A package index, a registry, and ways into an engine, all on loopback."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from tests.rig.engine import CACHE, free_port, wait_until


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, which is also its own CA."""
    pair = folder / "server.crt", folder / "server.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command += [
        "-subj",
        "/CN=rig",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-days",
        "2",
        "-out",
        pair[0],
        "-keyout",
        pair[1],
    ]
    subprocess.run(command, check=True, capture_output=True)
    return pair


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, path = self.server, unquote(self.path).replace("/./", "/")
        server.requests.append(path)
        if server.moved_to:
            return self._head(302, 0, {"Location": server.moved_to + self.path})
        if (
            server.login
            and self.headers.get("Authorization") != f"Basic {base64.b64encode(server.login.encode()).decode()}"
        ):
            return self._head(401, 0)
        path, _, query = path.partition("?")
        if server.query not in (None, query):
            return self._head(403, 0)
        if path.startswith("/simple/"):
            return self._project(path.split("/")[2])
        file = server.folder / path.lstrip("/")
        if not file.is_file():
            return self._head(404, 0)
        if server.ranges and "Range" in self.headers:
            return self._range(file.read_bytes())
        server.sent_whole.append(file.name)
        self._head(200, file.stat().st_size, server.file_headers)
        with file.open("rb") as stream:
            if server.cuts:
                server.cuts -= 1
                self.wfile.write(stream.read(file.stat().st_size // 2))
                self.close_connection = True
            else:
                shutil.copyfileobj(stream, self.wfile, 1 << 20)
        return None

    def _range(self, data):
        start, _, end = self.headers["Range"].removeprefix("bytes=").partition("-")
        first = int(start) if start else max(len(data) - int(end), 0)
        piece = data[first : int(end) + 1 if start and end else None]
        self._head(206, len(piece), {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{len(data)}"})
        self.wfile.write(piece)

    def _project(self, name):
        files = [
            file
            for file in sorted(self.server.folder.glob("*-*"))
            if canonicalize_name(file.name.split("-")[0]) == name and file.suffix != ".metadata"
        ]
        body = "".join(map(self._anchor, files)).encode()
        self._head(200 if files else self.server.status_of_unknown, len(body))
        self.wfile.write(body)

    def _anchor(self, file):
        attributes = f'href="/{quote(file.name)}#sha256={self._hash(file)}"'
        if file.with_name(f"{file.name}.metadata").exists():
            attributes += ' data-core-metadata="true"'
        if file in self.server.yanked:
            attributes += f' data-yanked="{self.server.yanked[file]}"'
        return f"<a {attributes}>{file.name}</a>"

    def _hash(self, file):
        key = (file, file.stat().st_mtime_ns)
        if key not in self.server.hashes:
            digest = hashlib.sha256()
            with file.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
            self.server.hashes[key] = digest.hexdigest()
        return self.server.hashes[key]

    def _head(self, status, length, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", "text/html")
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="rig"')
        self.send_header("Content-Length", str(length))
        self.end_headers()


def serve(folder, *, login=None, query=None, tls=None, client_ca=None, ranges=False):
    """The folder's files, and an index of them at /simple.

    `cuts` downloads break off half way. `yanked` has a reason by path. `sent_whole` lists the files that it has sent.
    If `moved_to` is set to another server's URL, every request is redirected there.
    """
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    vars(server).update(folder=Path(folder), login=login, query=query, requests=[], cuts=0, hashes={})
    vars(server).update(ranges=ranges, yanked={}, sent_whole=[], file_headers={}, status_of_unknown=404, moved_to=None)
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*tls)
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(client_ca)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return serving(server)


@contextlib.contextmanager
def stalling(answers=None):
    """Says nothing but the bytes that `answers` has for a path's ending. `requests` lists the paths asked for."""
    released = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := self.rfile.readline():
                path = request.split()[1].decode()
                while self.rfile.readline().strip():
                    pass
                server.requests.append(path)
                answer = next((data for ending, data in (answers or {}).items() if path.endswith(ending)), None)
                if answer is None:
                    released.wait()
                    return
                self.wfile.write(answer)

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        server.block_on_close, server.requests = False, []
        server.host = f"127.0.0.1:{server.server_address[1]}"
        try:
            yield server
        finally:
            released.set()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Registry:
    def __init__(self, folder, *, login=None, auth=None):
        """With a login, it also speaks TLS."""
        self.folder, self._port = folder, free_port()
        self.host = f"127.0.0.1:{self._port}"
        folder.mkdir(exist_ok=True)
        storage = {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": self.host}, "log": {"level": "error"}}
        if auth:
            config["auth"] = auth
        if login:
            self.certificate, key = certificate(folder)
            subprocess.run(["htpasswd", "-Bbc", folder / "users", *login], check=True, capture_output=True)
            config["http"]["tls"] = {"certificate": str(self.certificate), "key": str(key)}
            config["auth"] = {"htpasswd": {"realm": "rig", "path": str(folder / "users")}}
        (folder / "config.yml").write_text(json.dumps(config))
        self._program = CACHE / "servers/usr/bin/docker-registry"

    def __enter__(self):
        command = [self._program, "serve", self.folder / "config.yml"]
        with (self.folder / "requests.log").open("w") as log:
            # Its heap is so small that collecting it, as often as Go would, is a third of its work.
            env = os.environ | {"GOGC": "1000"}
            self._process = subprocess.Popen(command, env=env, stdout=log, stderr=subprocess.DEVNULL)
        wait_until(lambda: _listens(self._port), "the registry")
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def collect_garbage(self):
        command = [self._program, "garbage-collect", "--delete-untagged", self.folder / "config.yml"]
        subprocess.run(command, check=True, capture_output=True)

    def uploads(self):
        """The hash of each blob that was sent, as often as it was."""
        log = (self.folder / "requests.log").read_text()
        return re.findall(r'"PUT \S+/blobs/uploads/\S+digest=sha256(?::|%3A)(\w+)', log)

    def blobs(self):
        """Digest to path."""
        return {path.parent.name: path for path in (self.folder / "data/docker/registry/v2/blobs").rglob("data")}


@contextlib.contextmanager
def tcp_way_into(engine):
    """A tcp:// address for the engine, open only while a test needs it."""

    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as inner:
                inner.connect(engine.url.removeprefix("unix://"))
                threading.Thread(target=pump, args=(self.request, inner), daemon=True).start()
                pump(inner, self.request)

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)) as server:
        server.block_on_close = False
        yield f"tcp://127.0.0.1:{server.server_address[1]}"


@contextlib.contextmanager
def ssh_way_into(engine, folder):
    """An ssh:// address for the engine, and a folder to put first on PATH, whose ssh knows the key."""
    folder.mkdir()
    port = free_port()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n"
        # The default key exchange is slow, and each request to the engine makes one.
        "KexAlgorithms curve25519-sha256\nPidFile none\nPasswordAuthentication no\n"
        f"ForceCommand {shutil.which('docker')} -H {engine.url} system dial-stdio\n"
    )
    options = (
        f"-F none -i {folder}/user -o StrictHostKeyChecking=no -o UserKnownHostsFile={folder}/known -o LogLevel=error"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} {options} "$@"\n')
    (folder / "ssh").chmod(0o755)
    # sshd wants an account and a folder of its own. It gets both in a private mount namespace.
    # Under sshd, bash would read this machine's .bashrc for each request.
    (folder / "passwd").write_text("root:*:0:0::/:/bin/sh\nsshd:x:65533:65534::/run/sshd:/usr/sbin/nologin\n")
    script = f"""mount --bind {folder}/passwd /etc/passwd && mount -t tmpfs none /run && mkdir /run/sshd &&
        exec {CACHE}/servers/usr/sbin/sshd -D -f {folder}/sshd_config -E {folder}/log"""
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script]) as process:
        try:
            wait_until(lambda: _listens(port), "sshd", 15)
            yield f"ssh://root@127.0.0.1:{port}"
        finally:
            process.terminate()
