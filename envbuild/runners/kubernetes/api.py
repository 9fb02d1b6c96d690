"""One cluster's API, as plain JSON. The official client reads the kubeconfig, logs in and sets up TLS."""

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
from envbuild.progress import Progress
from envbuild.runners.kubernetes.template import Object

ROLE_REMEDY = "Ask the cluster's admin for the roles in envbuild's deploy/kubernetes-roles.yaml."
_GROUPS = {
    **dict.fromkeys(("jobs", "cronjobs"), "apis/batch/v1"),
    **dict.fromkeys(("deployments", "statefulsets", "daemonsets"), "apis/apps/v1"),
}
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_PAGE = 500
# Of the streams of `exec`, the one that says how the command ended.
_STATUS_CHANNEL = 3
# A request that creates something is repeated only if it was never sent, or if the server asks for that.
_RETRIES = urllib3.Retry(3, backoff_factor=0.3, status_forcelist=(429, 502, 503, 504), raise_on_status=False)


class ClusterRefusal(Unavailable):
    """The cluster answered, with an error."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        hint = "Check the address, and the cluster's health."
        if self.is_forbidden:
            hint = ROLE_REMEDY
        elif status == HTTPStatus.UNAUTHORIZED:
            hint = "Log in again. `kubectl get pods` has to work with the same kubeconfig."
        super().__init__("cluster", f"The cluster said: {message}", hint)

    @property
    def is_forbidden(self) -> bool:
        return self.status == HTTPStatus.FORBIDDEN


def may_pass(error: Unavailable) -> bool:
    """Asking again can help, unless the request itself was turned down."""
    if not isinstance(error, ClusterRefusal):
        return True
    return error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or error.status == HTTPStatus.TOO_MANY_REQUESTS


def path_of(kind: str, namespace: str | None = None, *rest: str) -> str:
    """`kind` is in the plural. With no namespace, the path covers all."""
    scope = ["namespaces", namespace] if namespace else []
    return "/".join([_GROUPS.get(kind, "api/v1"), *scope, kind, *rest])


class Api:
    def __init__(self, configuration: Configuration, progress: Progress) -> None:
        self._configuration, self._progress = configuration, progress
        self._pool = RESTClientObject(configuration).pool_manager

    def close(self) -> None:
        self._pool.clear()

    def get(self, path: str, **query: object) -> Object:
        return dict(json.loads(self.read(path, **query)))

    def read(self, path: str, **query: object) -> bytes:
        with self._talking():
            return self._send("GET", path, query).data

    def list(self, path: str, **query: object) -> list[Object]:
        page = self.get(path, limit=_PAGE, **query)
        items = list(page["items"])
        while token := page["metadata"].get("continue"):
            page = self.get(path, limit=_PAGE, **query, **{"continue": token})
            items += page["items"]
        return items

    def create(self, path: str, body: Object) -> Object:
        """A key that the cluster does not know is an error: by default it would be dropped."""
        with self._talking():
            return dict(json.loads(self._send("POST", path, {"fieldValidation": "Strict"}, body).data))

    def patch(self, path: str, operations: Sequence[Object]) -> None:
        with self._talking():
            self._send("PATCH", path, {"fieldManager": "envbuild"}, operations)

    def delete(self, path: str, **query: object) -> None:
        with self._talking():
            self._send("DELETE", path, query)

    def lines(self, path: str, **query: object) -> Iterator[bytes]:
        """As they come, with no deadline."""
        with self._talking():
            response = self._send("GET", path, query, is_stream=True)
            unfinished = b""
            # The server sends a chunk for each write, and `stream` passes each on at once.
            for chunk in response.stream():
                *whole, unfinished = (unfinished + chunk).split(b"\n")
                yield from (line + b"\n" for line in whole)
            if unfinished:
                yield unfinished

    def execute(self, pod_path: str, container: str, command: Sequence[str]) -> None:
        query = urlencode({"container": container, "command": command, "stderr": "true"}, doseq=True)
        url = f"{self._configuration.host}/{pod_path}/exec?{query}".replace("http", "ws", 1)
        try:
            session = WSClient(self._configuration, url, self._login(), capture_all=True)
            session.run_forever(timeout=_ANSWER_SECONDS)
        except websocket.WebSocketBadStatusException as error:
            raise ClusterRefusal(error.status_code, _message_in(error.resp_body or b"")) from None
        except (websocket.WebSocketException, OSError) as error:
            raise self._no_answer(error) from None
        ending = json.loads(session.read_channel(_STATUS_CHANNEL) or "{}")
        session.close()
        if ending.get("status") != "Success":
            why = f"{ending.get('message', 'a command in the pod gave no answer')} {session.read_stderr()}"
            raise ClusterRefusal(HTTPStatus.INTERNAL_SERVER_ERROR, why.strip())

    def _send(
        self, method: str, path: str, query: Mapping[str, object], body: object = None, *, is_stream: bool = False
    ) -> urllib3.BaseHTTPResponse:
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        with self._progress.waiting(f"the cluster at {self._configuration.host} to answer {method} /{path}"):
            response = self._pool.request(
                method,
                f"{self._configuration.host}/{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "User-Agent": "envbuild", **self._login()},
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=None if is_stream else _ANSWER_SECONDS),
                retries=_RETRIES,
                preload_content=not is_stream,
            )
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ClusterRefusal(response.status, _message_in(response.data))
        return response

    def _login(self) -> dict[str, str]:
        """Asked for each request, since that renews a token which has expired."""
        bearer = self._configuration.auth_settings().get("BearerToken")
        return {"authorization": bearer["value"]} if bearer and bearer["value"] else {}

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            tasks.stop_if_interrupted()
            raise self._no_answer(getattr(error, "reason", error)) from None

    def _no_answer(self, error: object) -> Unavailable:
        message = f"No answer from the cluster at {self._configuration.host}: {error}"
        return Unavailable("no-engine", message, "Check the network, and that `kubectl get pods` works.")


def _message_in(body: bytes) -> str:
    """A proxy in front of the cluster answers in plain text."""
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace").strip()[:500]
