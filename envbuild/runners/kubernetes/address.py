"""Connects to the cluster that kubernetes://[CONTEXT][/NAMESPACE] names, with the login that kubectl would use."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config
from kubernetes.config.kube_config import KubeConfigMerger

from envbuild.errors import BadInput, Unavailable
from envbuild.progress import Progress
from envbuild.runners.kubernetes.api import Api
from envbuild.runners.kubernetes.objects import Object

_SCHEME = "kubernetes://"
_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Connection:
    api: Api
    # This is empty when envbuild runs inside a pod, where it needs no kubeconfig.
    context: str
    namespace: str
    # False if the address names no namespace, so that `namespace` is the context's default.
    is_namespace_named: bool

    @property
    def cluster_address(self) -> str:
        return f"{_SCHEME}{self.context}"

    @property
    def address(self) -> str:
        return f"{self.cluster_address}/{self.namespace}"


def connect(address: str, progress: Progress) -> Connection:
    kubeconfig = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    has_kubeconfig = any(os.path.exists(path) for path in kubeconfig.split(os.pathsep))
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not has_kubeconfig:
            return _connect_from_pod(address, progress)
        return _connect_by_kubeconfig(address, kubeconfig, progress)
    except ConfigException as error:
        raise _unusable_kubeconfig(kubeconfig, str(error).rstrip(".")) from None
    except (yaml.YAMLError, TypeError, AttributeError):
        # The file has the wrong structure. These errors are not shown, because they may quote a line with a token.
        raise _unusable_kubeconfig(kubeconfig, "it is not in the format of a kubeconfig") from None


def _unusable_kubeconfig(kubeconfig: str, reason: str) -> Unavailable:
    hint = "Point KUBECONFIG at the file that kubectl uses for this cluster."
    return Unavailable("no-engine", f"Cannot use the kubeconfig {kubeconfig}: {reason}.", hint)


def _connect_from_pod(address: str, progress: Progress) -> Connection:
    _, named_namespace = _parse_address(address, known_contexts=[])
    configuration = Configuration()
    load_incluster_config(configuration)
    return Connection(
        Api(configuration, progress),
        context="",
        namespace=named_namespace or _POD_NAMESPACE_FILE.read_text().strip(),
        is_namespace_named=bool(named_namespace),
    )


def _connect_by_kubeconfig(address: str, kubeconfig: str, progress: Progress) -> Connection:
    files = _without_empty_files(kubeconfig)
    merger = KubeConfigMerger(files)
    if merger.config is None:
        raise ConfigException("it does not exist, or is empty")
    contexts = {entry["name"]: entry["context"] for entry in merger.config["contexts"]}
    named_context, named_namespace = _parse_address(address, list(contexts))
    context = named_context or _current_context(merger)
    if context not in contexts:
        hint = f"Write {_SCHEME}CONTEXT/NAMESPACE with one of its contexts: {', '.join(contexts) or 'none'}."
        raise BadInput("unknown-engine", f"The kubeconfig {kubeconfig} has no current context.", hint)

    users = {entry["name"]: entry.safe_get("user") for entry in merger.config.value["users"]}
    user = users.get(contexts[context].safe_get("user")) or {}
    return Connection(
        Api(_log_in(files, context, user), progress),
        context=context,
        namespace=named_namespace or contexts[context].safe_get("namespace") or "default",
        is_namespace_named=bool(named_namespace),
    )


def _without_empty_files(kubeconfig: str) -> str:
    """kubectl ignores an empty file in KUBECONFIG, but the Python client fails on it."""
    paths = [Path(name).expanduser() for name in kubeconfig.split(os.pathsep)]
    return os.pathsep.join(str(path) for path in paths if path.is_file() and path.stat().st_size)


def _current_context(merger: KubeConfigMerger) -> str:
    """kubectl takes it from the first file that has one. The Python client takes the last, which is another cluster."""
    for file in merger.config_files.values():
        if context := file.get("current-context"):
            return str(context)
    return ""


def _log_in(files: str, context: str, user: Object) -> Configuration:
    if user.get("as"):
        hint = "Use a context whose user has no `as`."
        raise BadInput("unknown-engine", f"The context {context} acts as another user, and envbuild cannot.", hint)
    configuration = Configuration()
    load_kube_config(files, context, configuration, persist_config=False)
    # If a login plugin fails, the client only logs that, and goes on with no login.
    has_login = configuration.api_key or configuration.cert_file
    if user.get("exec") and not has_login:
        raise ConfigException(f"its login plugin, {user['exec'].get('command')}, gave no login")
    return configuration


def _parse_address(address: str, known_contexts: list[str]) -> tuple[str, str]:
    """The context and the namespace that an address names. Either may be empty."""
    context = address.removeprefix(_SCHEME)
    namespace = ""
    # A context's name may itself hold slashes, as on EKS and OpenShift.
    if "/" in context and context not in known_contexts:
        context, _, namespace = context.rpartition("/")
    if context and context not in known_contexts:
        names = ", ".join(known_contexts) or "none"
        hint = f"Its contexts are: {names}. For a namespace alone, write {_SCHEME}/NAMESPACE."
        raise BadInput("unknown-engine", f"The kubeconfig has no context '{context}'.", hint)
    if not re.fullmatch(r"[a-z0-9-]*", namespace):
        hint = "A namespace has only lower-case letters, digits and dashes."
        raise BadInput("unknown-engine", f"'{namespace}' is not the name of a namespace.", hint)
    return context, namespace
