"""Where the shipped files and the user's state are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries the templates and matrices inside the package; a checkout has them beside it.
DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent


def home() -> Path:
    if chosen := os.environ.get("ENVBUILD_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("envbuild")


def ca_bundle() -> str | None:
    """The certificate authorities that the environment or the system trusts, private ones included."""
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE"))
    system = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
    return next((path for path in (*named, *system) if path and os.path.isfile(path)), None)
