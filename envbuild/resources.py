"""Finds the files that ship with envbuild, and the trusted certificate authorities."""

import os
from pathlib import Path

from envbuild.errors import BadInput

PACKAGE = Path(__file__).parent
# A wheel carries the templates and matrices inside the package; a checkout has them beside it.
DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
# The paths on Debian and on Red Hat.
_SYSTEM_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def ca_bundle() -> str | None:
    """Return the file of certificate authorities that the environment names, or else the system's file.

    requests has a list of its own, but that list lacks a company's private authorities.
    """
    for variable in _CA_VARIABLES:
        path = os.environ.get(variable)
        if not path:
            continue
        if not os.path.exists(path):
            raise BadInput("no-ca-file", f"{variable} names {path}, which does not exist.", "Correct or unset it.")
        if os.path.isfile(path):
            return path
    for path in _SYSTEM_CA_FILES:
        if os.path.isfile(path):
            return path
    return None
