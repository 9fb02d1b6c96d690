"""A token service for a registry, of the kind that Harbor and Docker Hub have."""

import base64
import http.server
import json
import ssl
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

from tests.rig.servers import serving


def _encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        """Grants what is asked, and only that, to the one user; to anyone else, a token that allows nothing."""
        server, now = self.server, int(time.time())
        is_user = self.headers.get("Authorization") == f"Basic {base64.b64encode(server.login.encode()).decode()}"
        scopes = [scope.split(":") for scope in parse_qs(urlsplit(self.path).query).get("scope", []) if is_user]
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in scopes]
        claims = {"iss": "rig", "aud": "rig", "sub": "user", "nbf": now - 60, "exp": now + 300, "access": access}
        signed = _encoded({"typ": "JWT", "alg": "RS256", "x5c": [server.chain]}) + b"." + _encoded(claims)
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", server.key], input=signed)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": (signed + b"." + _encoded(signature)).decode()}).encode())


def token_service(folder, login):
    """The server's `auth` is the registry's setting for it."""
    key, certificate = folder / "token.key", folder / "token.crt"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rig", "-days", "2"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.login, server.key = login, key
    server.chain = base64.b64encode(ssl.PEM_cert_to_DER_cert(certificate.read_text())).decode()
    realm = f"http://127.0.0.1:{server.server_port}/token"
    server.auth = {"token": {"realm": realm, "service": "rig", "issuer": "rig", "rootcertbundle": str(certificate)}}
    return serving(server)
