"""From kubernetes://[CONTEXT][/NAMESPACE] to a cluster's API."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config import ConfigException, load_incluster_config, load_kube_config
from kubernetes.config.kube_config import KubeConfigMerger

from envbuild.errors import BadInput, Unavailable
from envbuild.model.proxies import quote_proxy_login
from envbuild.progress import Progress
from envbuild.runners.kubernetes.api import Api

_SCHEME = "kubernetes://"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Connection:
    api: Api
    # Empty inside a pod, which needs no kubeconfig.
    context: str
    namespace: str
    # False if the namespace is only the context's default.
    is_namespace_named: bool

    @property
    def cluster_address(self) -> str:
        return f"{_SCHEME}{self.context}"

    @property
    def address(self) -> str:
        return f"{self.cluster_address}/{self.namespace}"


def connect(address: str, progress: Progress) -> Connection:
    files = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    rest, configuration = address.removeprefix(_SCHEME), Configuration()
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not any(map(os.path.exists, files.split(os.pathsep)))
    try:
        if is_in_pod:
            context, namespace = _split(rest, [])
            load_incluster_config(configuration)
            default = _OWN_NAMESPACE.read_text().strip()
        else:
            context, namespace, default = _load(files, rest, configuration)
    except (ConfigException, yaml.YAMLError, TypeError, AttributeError) as error:
        # The others come of a file of another shape. They may quote its lines, and so a token.
        why = str(error).rstrip(".") if isinstance(error, ConfigException) else "its YAML is not a kubeconfig's"
        hint = "Point KUBECONFIG at the file that kubectl uses for this cluster."
        raise Unavailable("no-engine", f"Cannot use the kubeconfig {files}: {why}.", hint) from None
    if configuration.proxy:
        configuration.proxy = quote_proxy_login(configuration.proxy)
    return Connection(Api(configuration, progress), context, namespace or default, bool(namespace))


def _load(files: str, rest: str, configuration: Configuration) -> tuple[str, str, str]:
    """The context, the namespace that was named, and the context's own."""
    # kubectl passes over an empty file, and the client does not.
    paths = [Path(name).expanduser() for name in files.split(os.pathsep)]
    filled = os.pathsep.join(str(path) for path in paths if path.is_file() and path.stat().st_size)
    merger = KubeConfigMerger(filled)
    if merger.config is None:
        raise ConfigException("it does not exist, or is empty")
    contexts = {entry["name"]: entry["context"] for entry in merger.config["contexts"]}
    context, namespace = _split(rest, list(contexts))
    # kubectl takes the first file's, and the client would take the last one's: another cluster.
    currents = (file.get("current-context") for file in merger.config_files.values())
    context = context or next(filter(None, currents), "")
    if context not in contexts:
        hint = f"Write {_SCHEME}CONTEXT/NAMESPACE with one of its contexts: {', '.join(contexts) or 'none'}."
        raise BadInput("unknown-engine", f"The kubeconfig {files} has no current context.", hint)

    users = {entry["name"]: entry.safe_get("user") for entry in merger.config.value["users"]}
    user = users.get(contexts[context].safe_get("user")) or {}
    if user.get("as"):
        hint = "Use a context whose user has no `as`."
        raise BadInput("unknown-engine", f"The context {context} acts as another user, and envbuild cannot.", hint)
    load_kube_config(filled, context, configuration, persist_config=False)
    # The client only logs why a plugin failed, and would go on with no login.
    if user.get("exec") and not (configuration.api_key or configuration.cert_file):
        raise ConfigException(f"its login plugin, {user['exec'].get('command')}, gave no login")
    return context, namespace, contexts[context].safe_get("namespace") or "default"


def _split(rest: str, contexts: list[str]) -> tuple[str, str]:
    """A context's name may itself hold slashes, as on EKS and OpenShift."""
    context, namespace = rest, ""
    if rest not in contexts and "/" in rest:
        context, _, namespace = rest.rpartition("/")
    if context and context not in contexts:
        hint = f"Its contexts are: {', '.join(contexts) or 'none'}. For a namespace alone, write {_SCHEME}/NAMESPACE."
        raise BadInput("unknown-engine", f"The kubeconfig has no context '{context}'.", hint)
    if not re.fullmatch(r"[a-z0-9-]*", namespace):
        hint = "A namespace has only lower-case letters, digits and dashes."
        raise BadInput("unknown-engine", f"'{namespace}' is not the name of a namespace.", hint)
    return context, namespace
