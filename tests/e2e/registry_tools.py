"""Debian's docker-registry on loopback, and small servers to stand around it."""

import base64
import http.client
import json
import os
import re
import select
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from harness import PATIENCE, wait_until
from oci_images import tool

USER, PASSWORD, REFRESH_TOKEN = "agent", "pass:wörd", "refresh&token=1"
HTPASSWD = "agent:$2y$04$m/AW/coEMYzUfdZepaPtueBrx.UNNw0ZXKUQY1NVT0FVXE2VeTjYq"  # htpasswd -nbBC4
# libcurl takes this name to loopback without DNS, yet vmm treats it as any remote host.
REMOTE = "registry.localhost"


def basic(user=USER, password=PASSWORD):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def environment_without_proxies():
    return {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}


class Certificate:
    def __init__(self, folder):
        self.path, self.key = folder / "certificate.pem", folder / "key.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext"
        names = f"subjectAltName=IP:127.0.0.1,DNS:{REMOTE}"
        tool(*request.split(), names, "-out", self.path, "-keyout", self.key)

    def sign(self, claims):
        """A JSON Web Token."""

        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        chain = ["".join(self.path.read_text().splitlines()[1:-1])]
        parts = {"typ": "JWT", "alg": "RS256", "x5c": chain}, claims
        text = b".".join(encode(json.dumps(part).encode()) for part in parts)
        signature = tool("openssl", "dgst", "-sha256", "-sign", self.key, input=text)
        return (text + b"." + encode(signature)).decode()


@contextmanager
def docker_registry(folder, storage, auth=None, certificate=None):
    """Yields its HOST:PORT."""
    folder.mkdir()
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": "127.0.0.1:0"},
    }
    if auth:
        settings["auth"] = auth
    if certificate:
        settings["http"]["tls"] = {
            "certificate": str(certificate.path),
            "key": str(certificate.key),
        }
    (folder / "config.yml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", folder / "config.yml"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):

        def address():
            text = (folder / "log").read_text()
            assert server.poll() is None, text
            return re.search(r"listening on (127\.0\.0\.1:\d+)", text)

        try:
            yield wait_until(address, "the registry listens")[1]
        finally:
            server.kill()


def push(source, reference, scratch, *flags):
    # The last variable keeps even root's cache of blobs out of /var.
    private = {"XDG_DATA_HOME": str(scratch), "_CONTAINERS_ROOTLESS_UID": "1"}
    private["REGISTRY_AUTH_FILE"] = str(scratch / "no-auth.json")
    command = ["skopeo", "--insecure-policy", "copy", "-q", "--all", "--dest-tls-verify=false"]
    environment = environment_without_proxies() | private
    tool(*command, *flags, source, f"docker://{reference}", env=environment)


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # vmm hangs up on what it refuses
            super().handle()

    def log_message(self, *_):
        pass

    def respond(self):
        self.server.requests.append((self.path, self.headers))
        self.server.rule(self)

    do_GET = do_POST = do_CONNECT = respond

    def answer(self, status, body=b"", headers=(), stop_after=None):
        """`stop_after` cuts the connection after so many bytes of the body."""
        self.send_response_only(status)
        for header in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[:stop_after])
        self.close_connection = stop_after is not None

    def ask(self, host, without=()):
        """What the server at `host` answers: the arguments for `answer`."""
        connection = http.client.HTTPConnection(host, timeout=PATIENCE)
        headers = {name: value for name, value in self.headers.items() if name not in without}
        connection.request("GET", self.path, headers=headers)
        reply = connection.getresponse()
        parts = reply.status, reply.read(), reply.getheaders()
        connection.close()
        return parts

    def relay(self, host):
        self.answer(*self.ask(host))

    def await_hang_up(self):
        select.select([self.connection], [], [], PATIENCE)

    def tunnel(self, host):
        """Answers CONNECT, whatever it asks for, with a stream to `host`."""
        with socket.create_connection(host.split(":")) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        self.close_connection = True


class Server(ThreadingHTTPServer):
    """Gives each request to `rule`, and records it."""

    def __init__(self, rule, certificate=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.rule, self.requests = rule, []
        self.host = f"127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.path, certificate.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def headers_of(self, part):
        """Of each request with `part` in its path."""
        return [headers for path, headers in self.requests if part in path]


def token_rule(certificate):
    """A token server. Anyone may pull from public/, and USER from anywhere."""

    def rule(request):
        form = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        query = {k: v for k, (v,) in parse_qs(form or urlsplit(request.path).query).items()}
        kind, name, action = query["scope"].split(":")
        offered = query.get("refresh_token") or request.headers.get("Authorization")
        if offered not in (None, REFRESH_TOKEN, f"Basic {basic()}"):
            return request.answer(400 if form else 401)
        actions = [action] if offered or name.startswith("public/") else []
        claims = {"iss": "test", "aud": query["service"], "exp": int(time.time()) + 3600}
        token = certificate.sign(
            claims | {"access": [{"type": kind, "name": name, "actions": actions}]}
        )
        key = "access_token" if form else "token"
        return request.answer(200, json.dumps({key: token}).encode())

    return rule
