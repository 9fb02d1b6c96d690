"""Stand-ins for Harbor and Quay: a small server before the real test registry, with the habits read in their source.

The plain front has no habits. Any of them can be made to fail at a chosen request.
"""

import contextlib
import http.client
import http.server
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.rig.servers import serving

_NOT_FORWARDED = ("connection", "content-length", "transfer-encoding", "date", "server")


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    def __post_init__(self):
        self.path, self.query = urlsplit(self.target).path, parse_qs(urlsplit(self.target).query)
        found = re.fullmatch(r"/v2/(.+)/(manifests|blobs|tags)/(.*)", self.path)
        self.repository, self.kind, self.reference = found.groups() if found else (None, None, None)

    @property
    def is_write(self):
        return self.method not in ("GET", "HEAD")

    def puts(self, tag):
        return (self.method, self.kind, self.reference) == ("PUT", "manifests", tag)


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # The connection is closed after this many bytes of the body.
    cut_at: int | None = None


def refusal(status, code="UNAVAILABLE", message="the stand-in refuses", **headers):
    body = json.dumps({"errors": [{"code": code, "message": message}]}).encode()
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(status, body, {"Content-Type": "application/json", **named})


def _json(data, **headers):
    return Answer(200, json.dumps(data).encode(), {"Content-Type": "application/json", **headers})


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            if self.rfile.peek(1)[:1] == b"\x16":
                # The beginning of a TLS handshake.
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def finish(self):
        with contextlib.suppress(OSError):
            super().finish()

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_GET(self):
        front, request = self.server.front, Request(self.command, self.path, dict(self.headers), self._body())
        front.requests.append(request)
        answer = front.fault(request, lambda: front.answer(request))
        if not answer:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[: answer.cut_at])
        self.close_connection = answer.cut_at is not None

    do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = do_GET


def no_fault(request, answer):
    return answer()


class Front:
    """`fault` is given each request and a function that answers it. It returns an answer, or None to hang up."""

    def __init__(self, registry):
        self.registry, self.requests, self.fault = registry, [], no_fault
        # By repository. While one is here, it is the answer.
        self.stale_lists = {}
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.front, self._server.block_on_close = self, False
        self.host = f"127.0.0.1:{self._server.server_port}"
        self._idle = []
        # Until the next write, the registry is then asked each question once.
        self.repeats_answers, self._answers = False, {}

    def __getattr__(self, name):
        return getattr(self.registry, name)

    def __enter__(self):
        self._serving = serving(self._server)
        self._serving.__enter__()
        return self

    def __exit__(self, *error):
        self._serving.__exit__(*error)
        for connection in self._idle:
            connection.close()

    def answer(self, request):
        if request.kind == "tags" and request.repository in self.stale_lists:
            return _json({"tags": self.stale_lists[request.repository]})
        return self.forward(request)

    def forget_answers(self):
        self._answers.clear()

    def forward(self, request):
        if request.is_write or not self.repeats_answers:
            self.forget_answers()
            return self._from_registry(request)
        key = (request.method, request.target)
        if key not in self._answers:
            self._answers[key] = self._from_registry(request)
        return self._answers[key]

    def _from_registry(self, request):
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = http.client.HTTPConnection(self.registry.host, timeout=60)
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _NOT_FORWARDED}
        connection.request(request.method, request.target, request.body or None, headers)
        response = connection.getresponse()
        kept = {name: value for name, value in response.getheaders() if name.lower() not in _NOT_FORWARDED}
        if request.method == "HEAD":
            kept["Content-Length"] = response.getheader("Content-Length", "0")
        answer = Answer(response.status, response.read(), kept)
        self._idle.append(connection)
        return answer

    def ask(self, method, target, body=b"", **headers):
        """The registry itself, past all habits and faults."""
        accept = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"
        return self.forward(Request(method, target, {"Accept": accept, **headers}, body))

    def tags(self, repository):
        return sorted(json.loads(self.ask("GET", f"/v2/{repository}/tags/list").body).get("tags") or [])

    def digest(self, repository, tag):
        return self.ask("HEAD", f"/v2/{repository}/manifests/{tag}").headers.get("Docker-Content-Digest")


class _WithTokens(Front):
    """A token is its own list of scopes, and anyone gets one."""

    def answer(self, request):
        if request.path == "/token":
            return _json({"token": "|".join(["granted", *request.query.get("scope", [])])})
        if "push" not in self.rights(request) and (request.is_write or "pull" not in self.rights(request)):
            return self.challenge(request)
        return self.authorized(request)

    def rights(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not request.repository:
            return ["pull"] if token else []
        scopes = (scope.rpartition(":") for scope in token.split("|"))
        return ",".join(rights for name, _, rights in scopes if name == f"repository:{request.repository}").split(",")

    def challenge(self, request):
        scope = f',scope="repository:{request.repository}:{"pull,push" if request.is_write else "pull"}"'
        header = f'Bearer realm="http://{self.host}/token",service="rig"{scope if request.repository else ""}'
        return refusal(401, "UNAUTHORIZED", "authentication required", WWW_Authenticate=header)


class Harbor(_WithTokens):
    """A project that demands signatures, and in which every tag but `prod` is immutable.

    Nobody signs envbuild's records. Images count as signed, unless their digest is in `unsigned` or `signs` is off.
    """

    def __init__(self, registry):
        super().__init__(registry)
        self.unsigned, self.signs = set(), True

    def answer(self, request):
        if request.is_write and "sid=" in request.headers.get("Cookie", ""):
            return refusal(403, "FORBIDDEN", "CSRF token invalid")
        answer = super().answer(request)
        answer.headers["Set-Cookie"] = "sid=0123abcd; Path=/; HttpOnly"
        return answer

    def authorized(self, request):
        digest = request.kind == "manifests" and self.digest(request.repository, request.reference)
        if digest and request.is_write and request.reference != "prod" and ":" not in request.reference:
            return refusal(412, "PRECONDITION", f"{request.reference} is configured as immutable")
        is_unsigned = (
            digest in self.unsigned or not self.signs or (digest and request.reference.startswith("envbuild-"))
        )
        if digest and not request.is_write and is_unsigned:
            return refusal(412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign")
        return Front.answer(self, request)


class Quay(_WithTokens):
    LIST_SECONDS, PAGE = 120, 100

    def __init__(self, registry):
        super().__init__(registry)
        self._repositories, self._lists, self._listing = set(), {}, threading.Lock()

    def authorized(self, request):
        if "push" in self.rights(request):
            self._repositories.add(request.repository)
        if request.repository and request.repository not in self._repositories:
            return self.challenge(request)
        if request.kind == "tags":
            return self._page(request)
        if request.method == "PUT" and request.kind == "manifests" and self._lacks_history(request):
            return refusal(400, "MANIFEST_INVALID", "'history' is a required property")
        answer = self.forward(request)
        if request.is_write and answer.status < 300:
            answer.headers["Content-Type"] = "text/html; charset=utf-8"
        return answer

    def _lacks_history(self, request):
        config = json.loads(request.body).get("config")
        blob = config and self.ask("GET", f"/v2/{request.repository}/blobs/{config['digest']}")
        return bool(blob) and "history" not in json.loads(blob.body)

    def _page(self, request):
        with self._listing:
            since, tags = self._lists.get(request.repository, (None, None))
            if since is None or time.monotonic() - since > self.LIST_SECONDS:
                tags = self.tags(request.repository)
                self._lists[request.repository] = (time.monotonic(), tags)
        rest = [tag for tag in tags if tag > request.query.get("last", [""])[0]]
        if len(rest) <= self.PAGE:
            return _json({"tags": rest})
        following = f"{request.path}?{urlencode({'n': self.PAGE, 'last': rest[self.PAGE - 1]})}"
        return _json({"tags": rest[: self.PAGE]}, Link=f'<{following}>; rel="next"')

    def has_been_pushed_to(self, repository):
        self._repositories.add(repository)

    def let_time_pass(self):
        self._lists.clear()


FRONTS = {"distribution": Front, "harbor": Harbor, "quay": Quay}
