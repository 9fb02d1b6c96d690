"""Calls a cluster's API with plain JSON. The official client is used only to log in and to set up TLS."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import urlencode

import urllib3
import websocket
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.stream.ws_client import WSClient

from envbuild import tasks
from envbuild.errors import Unavailable
from envbuild.model.proxies import quote_proxy_login
from envbuild.progress import Progress
from envbuild.runners.kubernetes.objects import Object

ROLE_REMEDY = "Ask the cluster's admin for the roles in envbuild's deploy/kubernetes-roles.yaml."
_CORE_GROUP = "api/v1"
_OTHER_GROUPS = {
    "jobs": "apis/batch/v1",
    "cronjobs": "apis/batch/v1",
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "daemonsets": "apis/apps/v1",
}
_CONNECT_SECONDS = 10
_READ_SECONDS = 60
_PAGE_SIZE = 500
# The channel of an `exec` connection that says how the command ended.
_STATUS_CHANNEL = 3
# A request that creates something is repeated only if it was never sent, or if the server asks for that.
_RETRIES = urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(429, 502, 503, 504), raise_on_status=False)


class ClusterRefusal(Unavailable):
    """The cluster answered a request with an error."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        if self.is_forbidden:
            hint = ROLE_REMEDY
        elif status == HTTPStatus.UNAUTHORIZED:
            hint = "Log in again. `kubectl get pods` has to work with the same kubeconfig."
        else:
            hint = "Check the address, and the cluster's health."
        super().__init__("cluster", f"The cluster said: {message}", hint)

    @property
    def is_forbidden(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN


def is_transient(error: Unavailable) -> bool:
    """True if the same request may succeed later."""
    if not isinstance(error, ClusterRefusal):
        return True
    return error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or error.status == HTTPStatus.TOO_MANY_REQUESTS


def path_of(kind: str, namespace: str | None = None, *rest: str) -> str:
    """The API path of a kind, which is given in the plural. With no namespace, the path covers all namespaces."""
    scope = ["namespaces", namespace] if namespace else []
    return "/".join([_OTHER_GROUPS.get(kind, _CORE_GROUP), *scope, kind, *rest])


class Api:
    def __init__(self, configuration: Configuration, progress: Progress) -> None:
        if configuration.proxy:
            configuration.proxy = quote_proxy_login(configuration.proxy)
        self._configuration = configuration
        self._progress = progress
        self._pool = RESTClientObject(configuration).pool_manager

    def close(self) -> None:
        self._pool.clear()

    def get(self, path: str, **query: object) -> Object:
        return dict(json.loads(self.read(path, **query)))

    def read(self, path: str, **query: object) -> bytes:
        with self._translating_errors():
            return self._send("GET", path, query).data

    def list(self, path: str, **query: object) -> list[Object]:
        page = self.get(path, limit=_PAGE_SIZE, **query)
        items = list(page["items"])
        while token := page["metadata"].get("continue"):
            page = self.get(path, limit=_PAGE_SIZE, **query, **{"continue": token})
            items += page["items"]
        return items

    def create(self, path: str, body: Object) -> Object:
        with self._translating_errors():
            # By default, the cluster would silently drop a key that it does not know.
            response = self._send("POST", path, {"fieldValidation": "Strict"}, body)
        return dict(json.loads(response.data))

    def patch(self, path: str, operations: Sequence[Object]) -> None:
        with self._translating_errors():
            self._send("PATCH", path, {"fieldManager": "envbuild"}, operations)

    def delete(self, path: str, **query: object) -> None:
        with self._translating_errors():
            self._send("DELETE", path, query)

    def lines(self, path: str, **query: object) -> Iterator[bytes]:
        """Yield the lines of a response as they come, with no timeout."""
        with self._translating_errors():
            response = self._send("GET", path, query, is_stream=True)
            unfinished = b""
            # The server sends a chunk for each write, and `stream` passes each on at once.
            for chunk in response.stream():
                *complete_lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in complete_lines:
                    yield line + b"\n"
            if unfinished:
                yield unfinished

    def execute(self, pod_path: str, container: str, command: Sequence[str]) -> None:
        """Run a command in a running container, as `kubectl exec` does."""
        query = urlencode({"container": container, "command": command, "stderr": "true"}, doseq=True)
        url = f"{self._configuration.host}/{pod_path}/exec?{query}".replace("http", "ws", 1)
        try:
            session = WSClient(self._configuration, url, self._auth_headers(), capture_all=True)
            session.run_forever(timeout=_READ_SECONDS)
        except websocket.WebSocketBadStatusException as error:
            raise ClusterRefusal(error.status_code, _error_message(error.resp_body or b"")) from None
        except (websocket.WebSocketException, OSError) as error:
            raise self._no_answer(error) from None
        status = json.loads(session.read_channel(_STATUS_CHANNEL) or "{}")
        session.close()
        if status.get("status") != "Success":
            message = status.get("message", "a command in the pod gave no answer")
            raise ClusterRefusal(HTTPStatus.INTERNAL_SERVER_ERROR, f"{message} {session.read_stderr()}".strip())

    def _send(
        self, method: str, path: str, query: Mapping[str, object], body: object = None, *, is_stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        with self._progress.waiting(f"the cluster at {self._configuration.host} to answer {method} /{path}"):
            response = self._pool.request(
                method,
                f"{self._configuration.host}/{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "User-Agent": "envbuild", **self._auth_headers()},
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=None if is_stream else _READ_SECONDS),
                retries=_RETRIES,
                preload_content=not is_stream,
            )
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ClusterRefusal(response.status, _error_message(response.data))
        return response

    def _auth_headers(self) -> dict[str, str]:
        """Call this for each request, because `auth_settings` renews a token that has expired."""
        bearer = self._configuration.auth_settings().get("BearerToken")
        if not bearer or not bearer["value"]:
            return {}
        return {"authorization": bearer["value"]}

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            tasks.stop_if_interrupted()
            raise self._no_answer(getattr(error, "reason", error)) from None

    def _no_answer(self, error: object) -> Unavailable:
        message = f"No answer from the cluster at {self._configuration.host}: {error}"
        return Unavailable("no-engine", message, "Check the network, and that `kubectl get pods` works.")


def _error_message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        # A proxy in front of the cluster answers in plain text.
        return body.decode(errors="replace").strip()[:500]
