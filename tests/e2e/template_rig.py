"""E2B's snapshots, and its five steps of a template build."""

import gzip
import hashlib
from urllib.parse import urlsplit

from harness import wait_until


def step(kind, *args, **fields):
    return {"type": kind, "args": list(args), **fields}


def owned(vmm):
    """The store's names for what keys own."""
    folders = ("snapshots", "images", "builds")
    return sorted({path.name for name in folders for path in vmm.home.glob(f"{name}/serve+*")})


def snapshot(tenant, box, status=201, **fields):
    return tenant("POST", f"{box.path}/snapshots", fields, status=status)


def listed(tenant, query=""):
    return [entry["snapshotID"] for entry in tenant("GET", f"/snapshots?{query}")]


class Build:
    def __init__(self, tenant, name, **fields):
        self.tenant = tenant
        self.reply = tenant("POST", "/v3/templates", {"name": name, **fields}, status=202)
        self.template, self.id = self.reply["templateID"], self.reply["buildID"]
        self.path = f"/templates/{self.template}/builds/{self.id}"

    def offer(self, digest):
        """Whether it is present, and the path and query to put it at."""
        offer = self.tenant("GET", f"/templates/{self.template}/files/{digest}", status=201)
        url = urlsplit(offer["url"])
        return offer["present"], f"{url.path}?{url.query}"

    def copy(self, tar, *args, compress=True):
        """Uploads it if need be, and returns the step."""
        digest = hashlib.sha256(tar).hexdigest()
        present, path = self.offer(digest)
        if not present:
            self.tenant.server.anonymous("PUT", path, gzip.compress(tar) if compress else tar)
        return step("COPY", *args, filesHash=digest)

    def start(self, *steps, status=202, **fields):
        return self.tenant("POST", f"/v2{self.path}", {"steps": steps, **fields}, status=status)

    def status(self, offset=0):
        return self.tenant("GET", f"{self.path}/status?logsOffset={offset}")

    def log(self):
        lines = []
        while entries := self.status(len(lines))["logEntries"]:
            lines += [entry["message"] for entry in entries]
        return lines

    def end(self, expected="ready"):
        wait_until(lambda: self.status()["status"] != "building", "the build ends")
        status = self.status()
        assert status["status"] == expected, (status.get("reason"), self.log())
        return status
