"""Runs the host's cosign, which does all of the cryptography. cosign gets files, and never contacts a registry."""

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

# In seconds. A key management service (KMS) or a transparency log may be slow.
_TIMEOUT = 120
_LONGEST_MESSAGE = 600
# These are environment variables, because a version of cosign that lacks a flag would refuse it.
_SETTINGS = {
    # The format that both cosign 2 and cosign 3 read.
    "COSIGN_NEW_BUNDLE_FORMAT": "false",
    # Otherwise cosign 3 asks Sigstore's servers where to log.
    "COSIGN_USE_SIGNING_CONFIG": "false",
    # If this names any file, cosign 2.6 does not download Sigstore's root keys. A key pair does not need them.
    "SIGSTORE_CT_LOG_PUBLIC_KEY_FILE": os.devnull,
}
_HINT_TO_SIGN = "Give a key from `cosign generate-key-pair` with its password in COSIGN_PASSWORD, or a KMS address."
_HINT_TO_VERIFY = "Give a public key, such as cosign.pub, or a KMS address."


class _Failure(Exception):
    """cosign has failed. The text is its own error message."""


def public_key(keys: Keys) -> str:
    """The public half of the signing key, as PEM."""
    try:
        return _run("public-key", f"--key={keys.sign}", password=keys.password)
    except _Failure as failure:
        raise _bad_key(keys.sign or "", failure, _HINT_TO_SIGN) from None


def sign(payload: Payload, keys: Keys) -> Signature:
    with _folder_with(payload=payload.to_sign()) as folder:
        arguments = [f"--key={keys.sign}", "--yes", *_log_flags(payload, keys), f"--bundle={folder}/bundle"]
        try:
            _run("sign-blob", *arguments, f"{folder}/payload", password=keys.password)
        except _Failure as failure:
            hint = "Check the key, and the KMS or the log if there is one. Then repeat the command."
            raise Unavailable("cosign", f"cosign could not sign: {failure}.", hint) from None
        bundle = json.loads((folder / "bundle").read_bytes())
    return payload.signed(bundle["base64Signature"], bundle.get("rekorBundle"))


def _log_flags(payload: Payload, keys: Keys) -> list[str]:
    # An attestation is never logged: cosign would look for another kind of log entry than `sign-blob` makes.
    is_attestation = bool(payload.predicate_type)
    if keys.log and not is_attestation:
        return ["--tlog-upload=true", f"--rekor-url={keys.log}"]
    return ["--tlog-upload=false"]


def verifies(signature: Signature, key: str, *, is_pem: bool = False) -> bool:
    """Whether the key made the signature. `key` is a path or a KMS address, or with `is_pem` the key's own text."""
    payload, in_base64 = signature.opened()
    if not in_base64:
        return False
    with _folder_with(payload=payload, signature=in_base64.encode(errors="replace"), key=key.encode()) as folder:
        key_argument = folder / "key" if is_pem else key
        arguments = [f"--key={key_argument}", f"--signature={folder}/signature"]
        try:
            _run("verify-blob", "--insecure-ignore-tlog", *arguments, f"{folder}/payload")
        except _Failure as failure:
            if "loading public key" in str(failure):
                raise _bad_key(key, failure, _HINT_TO_VERIFY) from None
            return False
    return True


def require_public_key(key: str) -> None:
    """Checks a key before any work. If nothing is signed, cosign never sees the key, and would miss a mistake."""
    _require_program()
    if "://" in key:
        return
    if not Path(key).is_file():
        raise BadInput("bad-key", f"The key {without_secrets(key)[:200]} is not a file.", _HINT_TO_VERIFY)
    with Path(key).open("rb") as stream:
        if b"PUBLIC KEY-----" not in stream.read(4096):
            raise BadInput("bad-key", f"{key} is not a public key.", _HINT_TO_VERIFY)


def _bad_key(key: str, failure: _Failure, hint: str) -> EnvbuildError:
    message = f"cosign cannot use the key {without_secrets(key)}: {failure}."
    is_in_service = "kms://" in key or key.startswith(("hashivault://", "k8s://"))
    if is_in_service:
        # The address may be right, and the service down.
        return Unavailable("bad-key", message, hint)
    return BadInput("bad-key", message, hint)


@contextmanager
def _folder_with(**files: bytes) -> Iterator[Path]:
    """A temporary folder with one file for each keyword."""
    with tempfile.TemporaryDirectory(prefix="envbuild-") as name:
        for file, data in files.items():
            Path(name, file).write_bytes(data)
        yield Path(name)


def _require_program() -> None:
    if not shutil.which("cosign"):
        raise Unavailable("no-cosign", "Signatures need cosign, which is not on PATH.", "Install cosign 2 or 3.")


def _run(*arguments: str, password: str | None = None) -> str:
    _require_program()
    env = quote_proxy_variables(os.environ) | _SETTINGS
    if password is not None:
        env["COSIGN_PASSWORD"] = password
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            code = run_to_end(["cosign", *arguments], env, output, _TIMEOUT, errors=errors)
        except subprocess.TimeoutExpired:
            message = f"cosign {arguments[0]} gave no answer in {_TIMEOUT} s."
            raise Unavailable("cosign", message, "Check that its KMS or log can be reached.") from None
        output.seek(0)
        errors.seek(0)
        if code:
            raise _Failure(_error_message(errors.read()) or f"exit code {code}")
        return output.read().decode()


def _error_message(stderr: bytes) -> str:
    """The end of cosign's error output, as one line with no secrets."""
    last_error = stderr.decode(errors="replace").rpartition("error during command execution:")[2]
    one_line = " ".join(last_error.split())
    return without_secrets(one_line)[-_LONGEST_MESSAGE:].rstrip(".")
