"""
Two hosts that share a real S3 server, each with `vmm serve --store` and real guests. Where /dev/kvm
cannot run guests, each is a lab. Tests run here, at native speed.
"""

import contextlib
import itertools
import json
import os
import secrets
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

from harness import GUESTS, Vmm, repeats, wait_until
from s3_rig import Bucket, free_ports
from sdk_rig import LAB_PATIENCE, SdkServer
from serve_rig import ROOMY, Hosted, write_keys

STEWARD = ["python3", "-I", "-S", str(Path(__file__).with_name("fleet_steward.py"))]
# No lease runs out, and no copy is evicted, unless a test sees to it.
STEADY = ("--lease-seconds", "600", "--evict-below", "1M")


class Endpoint(SdkServer):
    def reach(self, box):
        """The same sandbox's data plane, through this address."""
        return Hosted(self, box.created)

    def sh(self, box, script):
        result = self.alice("POST", f"/vmm/v1{box.path}/exec", {"shell": script})
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()


class RemoteVmm(Vmm):
    """The command line, on a host."""

    def __init__(self, host):
        self.host = host

    def __call__(self, *args, status=0, env=None):
        done = self.host.run("vmm", *args, env=env)
        assert status in (None, done.returncode), (args, done.returncode, done.stderr[-2000:])
        return done


class Host(Endpoint):
    """`relay` is its own way to the bucket, and `vmm` its command line."""

    def __init__(self, bucket, folder, in_lab):
        port, self.steward_port = free_ports(2)
        super().__init__(port)
        self.bucket, self.folder, self.in_lab = bucket, folder, in_lab
        self.relay, self.vmm = bucket.new_relay(), RemoteVmm(self)
        self.env = bucket.env_for(self.relay.lab_endpoint if in_lab else self.relay.endpoint)
        self.address = "0.0.0.0" if in_lab else "127.0.0.1"
        self.token, self.options = secrets.token_hex(), None

    def boot(self, store, hosts, fleet_key):
        self.folder.mkdir()
        write_keys(self.folder / "keys")
        (self.folder / "token").write_text(self.token)
        (self.folder / "fleet.key").write_text(fleet_key)
        (self.folder / "stderr").touch()
        command = [*STEWARD, self.address, self.steward_port]
        if self.in_lab:
            lab = ["vmm", "lab", "--timeout", repeats(3000, 30000), "--reach", self.relay.port]
            lab += ["--port", self.port, "--port", self.steward_port]
            lab += [word for host in hosts for word in ("--reach", host.port)]
            command = [*lab, "--", *command]
        else:
            subprocess.run(["cp", "-a", store.home, self.folder / "store"], check=True)
            store = Vmm(self.folder / "store")
        self.process = subprocess.Popen(
            list(map(str, command)), cwd=self.folder, env=store.env, stdin=subprocess.DEVNULL
        )

    def wait_until_booted(self):
        def is_ready():
            assert self.process.poll() is None, "the host did not start"
            return (self.folder / "ready").exists()

        wait_until(is_ready, "the host has started", LAB_PATIENCE)

    def shut_down(self):
        if not self.in_lab:
            if self.is_serving():
                self.stop(signal.SIGKILL)
            self.vmm("rm", "--all")
        self.process.terminate()
        self.process.wait()

    def call(self, *words):
        with socket.create_connection(("127.0.0.1", self.steward_port), LAB_PATIENCE) as steward:
            steward.sendall(json.dumps([self.token, *words]).encode() + b"\n")
            return json.loads(steward.makefile().readline())

    def run(self, *argv, env=None):
        """Any program, with the variables for the bucket."""
        status, *streams = self.call("run", list(map(str, argv)), self.env | (env or {}))
        return subprocess.CompletedProcess(argv, status, *(s.encode("latin-1") for s in streams))

    def start(self, *options):
        """Later options take the place of the usual ones."""
        peer_address = "10.0.2.100" if self.in_lab else "127.0.0.1"
        command = ["vmm", "serve", "--keys", "keys", "--url", self.url, *ROOMY, *STEADY]
        command += ["--listen", f"{self.address}:{self.port}"]
        command += ["--advertise", f"http://{peer_address}:{self.port}"]
        command += ["--store", self.bucket.url, "--store-key", "fleet.key"]
        # Names for rules to name. Nothing looks one up, and the host's resolver is kept out of it.
        command += ["--ceiling", "*.example.test", "--dns", f"127.0.0.1:{self.port}"]
        assert self.call("start", [*command, *map(str, options)], self.env), self.log()
        self.options = options

    def stop(self, number=signal.SIGTERM):
        """Gives the server's exit status."""
        self.call("signal", number)
        return self.wait()

    def wait(self):
        self.options = None
        return self.call("wait")

    def restart(self, *options):
        """Without a drain."""
        if self.is_serving():
            self.stop(signal.SIGKILL)
        self.start(*options)

    def is_serving(self):
        return self.options is not None

    def states(self):
        """Of the sandboxes that are on this host, whatever its server says."""
        return {entry["id"]: entry["state"] for entry in self.vmm.json("ls", "--json")}

    def log(self):
        return (self.folder / "stderr").read_text(errors="replace")


def pour(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Balancer(socketserver.ThreadingTCPServer):
    """Gives each request to the next host, as an ordinary load balancer may."""

    daemon_threads = True

    def __init__(self, hosts):
        super().__init__(("127.0.0.1", 0), None)
        self.hosts = itertools.cycle(hosts)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        head = b""
        while b"\r\n" not in head and (data := client.recv(65536)):
            head += data
        with socket.create_connection(("127.0.0.1", next(self.hosts).port)) as host:
            host.sendall(head.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            threading.Thread(target=pour, args=(client, host), daemon=True).start()
            pour(host, client)


class Fleet:
    """The hosts `a` and `b`, their `bucket`, and `any`, which is a load balancer before them."""

    def __init__(self, bucket, folder, in_lab):
        self.bucket = bucket
        self.hosts = self.a, self.b = [Host(bucket, folder / name, in_lab) for name in "ab"]
        self.balancer = Balancer(self.hosts)
        self.any = Endpoint(self.balancer.server_address[1])

    def reset(self):
        """Mends what a test has broken, and kills its sandboxes."""
        crashes = [h.log() for h in self.hosts if h.is_serving() and h.call("poll") is not None]
        for host in self.hosts:
            host.relay.mend()
            if host.options != () or crashes:
                host.restart()
        for key in self.bucket.list("deeds/"):
            for tenant in self.a.alice, self.a.bob:
                tenant.request("DELETE", f"/sandboxes/{key.removeprefix('deeds/')}")
        assert not crashes, f"a server has ended: {crashes}"


def stock(folder, bucket):
    """A store for each host. The images go through the bucket here, where that is fast."""
    stores = first, second = Vmm(folder / "first"), Vmm(folder / "second")
    subprocess.run(["cp", "-a", GUESTS / "store", first.home], check=True)
    for image in "python", "busybox":
        second(
            "pull",
            first.text("push", image, bucket.url, env=bucket.direct_env),
            env=bucket.direct_env,
        )
    first("image", "rm", "interpreter", "devel")
    return stores


@contextlib.contextmanager
def two_hosts(s3_store):
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as name,
        Bucket(s3_store) as bucket,
        contextlib.ExitStack() as running,
    ):
        stores = stock(Path(name), bucket)
        fleet = Fleet(bucket, Path(name), stores[0]("doctor", status=None).returncode != 0)
        running.callback(fleet.balancer.shutdown)
        fleet_key = secrets.token_hex(32)
        for host, store in zip(fleet.hosts, stores, strict=True):
            host.boot(store, fleet.hosts, fleet_key)
            running.callback(host.shut_down)
        for host in fleet.hosts:
            host.wait_until_booted()
            host.start()
        yield fleet
