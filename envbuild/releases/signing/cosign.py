"""The host's cosign, which does all of the cryptography. It is given bytes, and never speaks to a registry."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuild.errors import BadInput, EnvbuildError, Unavailable
from envbuild.model.proxies import quote_proxy_variables
from envbuild.model.signature import Payload, Signature
from envbuild.model.trust import Keys
from envbuild.model.urls import without_secrets
from envbuild.processes import run_to_end

# In seconds. A KMS or a log may be slow.
_TIMEOUT = 120
# As variables and not as flags, which the versions that lack them would refuse.
_SETTINGS = {
    # The format that both cosign 2 and cosign 3 read.
    "COSIGN_NEW_BUNDLE_FORMAT": "false",
    # Otherwise cosign 3 asks Sigstore's servers where to log.
    "COSIGN_USE_SIGNING_CONFIG": "false",
    # With any such file named, cosign 2.6 does not fetch Sigstore's roots, which a key pair has no use for.
    "SIGSTORE_CT_LOG_PUBLIC_KEY_FILE": os.devnull,
}
_HINT_TO_SIGN = "Give a key from `cosign generate-key-pair` with its password in COSIGN_PASSWORD, or a KMS address."
_HINT_TO_VERIFY = "Give a public key, such as cosign.pub, or a KMS address."


class _Failure(Exception):
    """cosign's own last words."""


def public_key(keys: Keys) -> str:
    """Of the signing key, as PEM."""
    try:
        return _run("public-key", f"--key={keys.sign}", password=keys.password)
    except _Failure as failure:
        raise _bad_key(keys.sign or "", failure, _HINT_TO_SIGN) from None


def sign(payload: Payload, keys: Keys) -> Signature:
    # cosign looks an attestation up by another kind of log entry than it makes for bytes.
    is_logged = keys.log and not payload.predicate_type
    log = ["--tlog-upload=true", f"--rekor-url={keys.log}"] if is_logged else ["--tlog-upload=false"]
    with _folder_with(payload=payload.to_sign()) as folder:
        arguments = [f"--key={keys.sign}", "--yes", *log, f"--bundle={folder}/bundle", f"{folder}/payload"]
        try:
            _run("sign-blob", *arguments, password=keys.password)
        except _Failure as failure:
            hint = "Check the key, and the KMS or the log if there is one. Then repeat the command."
            raise Unavailable("cosign", f"cosign could not sign: {failure}.", hint) from None
        bundle = json.loads((folder / "bundle").read_bytes())
    return payload.signed(bundle["base64Signature"], bundle.get("rekorBundle"))


def verifies(signature: Signature, key: str, *, is_pem: bool = False) -> bool:
    signed, value = signature.opened()
    if not value:
        return False
    with _folder_with(payload=signed, signature=value.encode(errors="replace"), key=key.encode()) as folder:
        arguments = [f"--key={folder / 'key' if is_pem else key}", f"--signature={folder}/signature"]
        try:
            _run("verify-blob", "--insecure-ignore-tlog", *arguments, f"{folder}/payload")
        except _Failure as failure:
            if "loading public key" in str(failure):
                raise _bad_key(key, failure, _HINT_TO_VERIFY) from None
            return False
    return True


def require_public_key(key: str) -> None:
    """Before any work. Where nothing is signed, cosign would never be shown a key that is mistyped."""
    _require_program()
    if "://" in key:
        return
    if not Path(key).is_file():
        raise BadInput("bad-key", f"The key {without_secrets(key)[:200]} is not a file.", _HINT_TO_VERIFY)
    with Path(key).open("rb") as stream:
        if b"PUBLIC KEY-----" not in stream.read(4096):
            raise BadInput("bad-key", f"{key} is not a public key.", _HINT_TO_VERIFY)


def _bad_key(key: str, failure: _Failure, hint: str) -> EnvbuildError:
    kind = Unavailable if "kms://" in key or key.startswith(("hashivault://", "k8s://")) else BadInput
    return kind("bad-key", f"cosign cannot use the key {without_secrets(key)}: {failure}.", hint)


@contextmanager
def _folder_with(**files: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="envbuild-") as name:
        for file, data in files.items():
            Path(name, file).write_bytes(data)
        yield Path(name)


def _require_program() -> None:
    if not shutil.which("cosign"):
        raise Unavailable("no-cosign", "Signatures need cosign, which is not on PATH.", "Install cosign 2 or 3.")


def _run(*arguments: str, password: str | None = None) -> str:
    _require_program()
    env = quote_proxy_variables(os.environ) | _SETTINGS | ({} if password is None else {"COSIGN_PASSWORD": password})
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            code = run_to_end(["cosign", *arguments], env, output, _TIMEOUT, errors=errors)
        except subprocess.TimeoutExpired:
            message = f"cosign {arguments[0]} gave no answer in {_TIMEOUT} s."
            raise Unavailable("cosign", message, "Check that its KMS or log can be reached.") from None
        output.seek(0)
        errors.seek(0)
        if code:
            said = errors.read().decode(errors="replace").rpartition("error during command execution:")[2]
            raise _Failure(without_secrets(" ".join(said.split()))[-600:].rstrip(".") or f"exit code {code}")
        return output.read().decode()
