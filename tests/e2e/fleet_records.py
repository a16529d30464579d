"""Servers of a fleet that run no guest, and its bucket's records as docs/fleet.md gives them."""

import contextlib
import hmac
import json
import os
import secrets
import time

from harness import Vmm
from serve_rig import Server

SECOND = 10**9
NONCE = bytes(12)


def roster_keys(tenant, created_ns, sandbox_id):
    inverted = f"{created_ns ^ (2**64 - 1):016x}-{int(sandbox_id, 16) ^ (2**48 - 1):012x}"
    return (
        f"roster/newest/{tenant}/{inverted}",
        f"roster/oldest/{tenant}/{created_ns:016x}-{sandbox_id}",
    )


class BareFleet(contextlib.ExitStack):
    def __init__(self, bucket, folder):
        super().__init__()
        self.bucket, self.folder, self.secret = bucket, folder, secrets.token_hex(32)
        self.options = "--store", bucket.url, "--store-key", folder / "fleet.key"
        (folder / "fleet.key").write_text(self.secret)

    def new_store(self):
        vmm = Vmm(self.folder / secrets.token_hex(4))
        vmm.env |= self.bucket.env
        return vmm

    def start(self, *options, **settings):
        """A serve_rig.Server, with its `id` in the fleet."""
        server = self.enter_context(Server(self.new_store(), *self.options, *options, **settings))
        server.id = json.loads((server.folder / "host").read_text())["id"]
        return server

    def cipher(self, head):
        # Slow in the lab, where every worker collects the tests.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(hmac.digest(self.secret.encode(), head, "sha256"))

    def write(self, key, record):
        head, text = b"\1" + os.urandom(16), json.dumps(record).encode()
        self.bucket.put(key, head + self.cipher(head).encrypt(NONCE, text, key.encode()))

    def read(self, key):
        sealed = self.bucket.get(key)
        return json.loads(self.cipher(sealed[:17]).decrypt(NONCE, sealed[17:], key.encode()))

    def add(self, created_ns=None, owner="", **members):
        """A sandbox that hibernates, or that `owner` runs. Gives what its create would have."""
        sandbox_id, created_ns = secrets.token_hex(6), created_ns or time.time_ns()
        record = {
            "tenant": "alice",
            "templateID": "base",
            "accessToken": secrets.token_hex(20),
            "trafficToken": secrets.token_hex(20),
            "endsNs": time.time_ns() + 3600 * SECOND,
            "hasEnded": not owner,
            "pushed": f"{sandbox_id}.0",
        } | members
        for key in roster_keys(record["tenant"], created_ns, sandbox_id):
            self.bucket.put(key, b"")
        size = {"cpus": 1, "memory": 1 << 29, "disk": 1 << 33, "createdNs": created_ns}
        state = {"owner": owner, "isRunning": bool(owner), "record": record}
        self.write(f"deeds/{sandbox_id}", size | state)
        return {"sandboxID": sandbox_id, "envdAccessToken": record["accessToken"]}
