"""A loopback index with PEP 658 metadata. It serves real packages, and keeps each answer for the next run."""

import contextlib
import http.server
import io
import json
import re
import zipfile
from functools import cache
from urllib.parse import quote, unquote, urljoin

import requests

from envbuild import files
from envbuild.downloads.pip_settings import PipSettings
from tests.rig.engine import CACHE
from tests.rig.servers import serving

RECORDS = CACHE / "recorded-index"
_JSON = "application/vnd.pypi.simple.v1+json"


def _project_url(name: str) -> str:
    return f"{PipSettings.read().index_url.rstrip('/')}/{name}/"


def _recorded(path: str, url: str, accept: str = "*/*") -> bytes:
    """Empty for what the real index lacks."""
    record = RECORDS / path
    if not record.exists():
        response = requests.get(url, headers={"Accept": accept}, verify=PipSettings.read().ca_file or True, timeout=180)
        if response.status_code != 404:
            response.raise_for_status()
        with files.replacing(record, durable=False) as stream:
            stream.write(response.content if response.ok else b"")
    return record.read_bytes()


@cache
def _project(name: str) -> tuple[bytes, dict[str, str]]:
    """The page to serve, and the real URL of each file on it."""
    recorded = _recorded(f"{name}/page.json", _project_url(name), _JSON)
    if not recorded:
        return b"", {}
    page, urls = json.loads(recorded), {}
    for file in page["files"]:
        urls[file["filename"]] = urljoin(_project_url(name), file["url"])
        file["url"] = f"/files/{name}/{quote(file['filename'])}"
        file["core-metadata"] = file["filename"].endswith(".whl")
    return json.dumps(page).encode(), urls


def _file(project: str, name: str) -> bytes:
    url = _project(project)[1].get(name)
    return _recorded(f"{project}/{name}", url) if url else b""


@cache
def _metadata(project: str, wheel: str) -> bytes:
    """From the wheel itself, because a mirror may have no metadata files."""
    record = RECORDS / project / f"{wheel}.METADATA"
    if not record.exists():
        with zipfile.ZipFile(io.BytesIO(_file(project, wheel))) as archive:
            path = next(path for path in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", path))
            with files.replacing(record, durable=False) as stream:
                stream.write(archive.read(path))
    return record.read_bytes()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        # A client that has its answer hangs up on what it had asked for ahead.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        kind, project, name = unquote(self.path).split("/")[1:]
        if kind == "simple":
            body = _project(project)[0]
        elif name.endswith(".metadata"):
            body = _metadata(project, name.removesuffix(".metadata"))
        else:
            body = _file(project, name)
            self.server.downloaded.add(name)
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", _JSON if kind == "simple" else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Server(http.server.ThreadingHTTPServer):
    # uv opens 50 connections at once. With the default of 5, the rest would wait a second for their turn.
    request_queue_size = 128


def recorded_index():
    """`downloaded` has the names of the wheels and source archives that it has sent."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.url, server.downloaded = f"http://127.0.0.1:{server.server_port}/simple", set()
    return serving(server)
