"""
A real S3 server, SeaweedFS, on loopback. By hand, this runs a command with AWS's variables set for
one, and with a place in it as $S3_URL:

    python3 tests/e2e/s3_rig.py COMMAND...
"""

import contextlib
import hashlib
import hmac
import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from harness import PATIENCE, wait_until
from s3_relay import Relay

ROOT = Path(__file__).resolve().parents[2]
BUCKET, REGION = "vmm-test", "us-east-1"
LISTENERS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Store:
    """The server. Only `admin` may make buckets, so a wrong name is an error as it is on AWS."""

    def __init__(self, port):
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.admin, self.user = ((secrets.token_hex(10), secrets.token_hex(20)) for _ in range(2))

    def wait_until_ready(self):
        def takes(key):
            assert self.process.poll() is None, self.log.read_text()[-4000:]
            with contextlib.suppress(ConnectionError):
                return self.request("PUT", key, key.encode()).status == 200

        wait_until(lambda: takes(""), "SeaweedFS makes a bucket")
        # After its first object it takes none until it is 15 s old.
        wait_until(lambda: takes("first") and takes("second"), "SeaweedFS stores objects")

    def identities(self):
        rights = {self.admin: ["Admin"], self.user: ["Read", "Write", "List"]}
        return [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for (key, secret), may in rights.items()
        ]

    def signed(self, method, path, query, body):
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {
            "host": f"127.0.0.1:{self.port}",
            "x-amz-content-sha256": sha256(body),
            "x-amz-date": now,
        }
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
        lines = [method, path, query, *map(":".join, headers.items()), "", names, sha256(body)]
        text = "\n".join(["AWS4-HMAC-SHA256", now, scope, sha256("\n".join(lines).encode())])
        signature = f"AWS4{self.admin[1]}".encode()
        for part in *scope.split("/"), text:
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"{self.admin[0]}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        return headers | {"authorization": f"AWS4-HMAC-SHA256 Credential={proof}"}

    def request(self, method, key="", body=b"", query=None, headers=None):
        """The response, with its body as `data`."""
        path = quote(f"/{BUCKET}/{key}" if key else f"/{BUCKET}")
        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted((query or {}).items()))
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            headers = self.signed(method, path, query, body) | (headers or {})
            connection.request(method, f"{path}?{query}" if query else path, body, headers)
            response = connection.getresponse()
            response.data = response.read()
        return response


class Bucket:
    """
    A fresh prefix, `url`. Programs given `env`, or `lab_env` in a lab, reach it through `relay`.
    The methods go straight to the store, with keys relative to the prefix.
    """

    def __init__(self, store):
        self.store, self.prefix = store, secrets.token_hex(6)
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.relays = []
        self.relay = self.new_relay()
        self.env = self.env_for(self.relay.endpoint)
        self.lab_env = self.env_for(self.relay.lab_endpoint)
        self.direct_env = self.env_for(store.endpoint)

    def new_relay(self):
        """Another way to the same store, to break by itself."""
        self.relays.append(Relay(self.store.port))
        return self.relays[-1]

    def env_for(self, endpoint):
        """It also blanks what the developer's own variables might add."""
        return {
            "AWS_ACCESS_KEY_ID": self.store.user[0],
            "AWS_SECRET_ACCESS_KEY": self.store.user[1],
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": endpoint,
            **dict.fromkeys(("AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_MAX_ATTEMPTS"), ""),
        }

    def request(self, method, key, body=b"", headers=None):
        return self.store.request(method, f"{self.prefix}/{key}", body, headers=headers)

    def get(self, key):
        """None if there is no such key."""
        response = self.request("GET", key)
        assert response.status in (200, 404), response.data
        return response.data if response.status == 200 else None

    def put(self, key, body):
        response = self.request("PUT", key, body)
        assert response.status == 200, response.data

    def delete(self, key):
        assert self.request("DELETE", key).status == 204

    def list(self, prefix=""):
        """Each key's size."""
        found, query = {}, {"list-type": "2", "prefix": f"{self.prefix}/{prefix}"}
        while True:
            response = self.store.request("GET", query=query)
            assert response.status == 200, response.data
            page = ElementTree.fromstring(response.data)
            for entry in page.iterfind("{*}Contents"):
                key = entry.findtext("{*}Key").removeprefix(f"{self.prefix}/")
                found[key] = int(entry.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") != "true":
                return found
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for relay in self.relays:
            relay.close()


def free_ports(count):
    """Below those that the kernel hands out, so that no connection takes one meanwhile."""
    ports = set()
    while len(ports) < count:
        port = 10000 + secrets.randbelow(20000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return ports


def server_command(folder, ports):
    installed = subprocess.check_output([ROOT / "tools/setup/seaweedfs-path"], text=True).strip()
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 30000,
        "volume.max": 64,
        "volume.minFreeSpace": "64MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "identities.json",
        "s3.iam": "false",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    return [
        "setpriv",
        "--pdeathsig=KILL",
        f"{installed}/bin/weed",
        "-logtostderr",
        "server",
        *flags,
    ]


@contextlib.contextmanager
def s3_store(waits=True):
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as name:
        folder, ports = Path(name), dict(zip(LISTENERS, free_ports(len(LISTENERS)), strict=True))
        store, log = Store(ports["s3.port"]), folder / "log"
        (folder / "identities.json").write_text(json.dumps({"identities": store.identities()}))
        env = {"PATH": os.environ["PATH"], "HOME": name, "TMPDIR": name}
        env["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        with log.open("w") as output:
            process = subprocess.Popen(
                server_command(folder, ports),
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        store.process, store.log = process, log
        try:
            if waits:
                store.wait_until_ready()
            yield store
        finally:
            process.kill()
            process.wait()
            for option, port in ports.items():  # no option moves these
                Path(f"/tmp/seaweedfs-{option.split('.')[0]}-grpc-{port}.sock").unlink(True)


if __name__ == "__main__":
    with s3_store() as started, Bucket(started) as bucket:
        variables = os.environ | bucket.direct_env | {"S3_URL": bucket.url}
        sys.exit(subprocess.call(sys.argv[1:], env=variables))
