"""The DaemonSet's own commands and variables, with the real server as a container's would be."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import KERNELS, PATIENCE, wait_until
from mock_namespaces import FAR, FIRST_V4, NEAR_V4, NEAR_V6, Namespaces
from pod_rig import DEPLOY, Pod, fleet_secret
from s3_relay import Relay
from serve_rig import KEYS, ROOMY, Client, Tenant

pytestmark = pytest.mark.native

DAEMONS = yaml.safe_load((DEPLOY / "kubernetes/base/daemonset.yaml").read_text())


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Node:
    """Runs a pod's containers in NEAR, where the only other host has the bucket."""

    def __init__(self, network, pod):
        self.network, self.pod, self.process = network, pod, None

    def command(self, name):
        words = [*self.network.prefix, "bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent"]
        for path in (
            "/usr",
            "/bin",
            "/lib",
            "/lib64",
            "/etc/alternatives",
            DEPLOY,
            KERNELS.parents[1],
        ):
            words += ["--ro-bind-try", path, path]
        for source, path, is_read_only in self.pod.mounts(name):
            words += ["--ro-bind" if is_read_only else "--bind", source, path]
        words += ["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/", "--clearenv"]
        search = {"PATH": f"{DEPLOY}:{KERNELS.parents[1]}/bin:/usr/bin"}
        for variable in (self.pod.variables(name) | search).items():
            words += ["--setenv", *variable]
        return words + self.pod.command(name)

    def run(self, name, status=0):
        done = subprocess.run(
            self.command(name), capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    def serve(self):
        self.process = subprocess.Popen(self.command("serve"))
        wait_until(lambda: self.readiness() == 200, "the pod is ready")
        (self.first,) = children(self.process.pid)

    def connect(self):
        connection = http.client.HTTPConnection("pod")
        family = socket.AF_INET6 if ":" in self.pod.address else socket.AF_INET
        with self.network.socket(FAR, family) as made:
            made.settimeout(PATIENCE)
            made.connect((self.pod.address, self.pod.port))
            connection.sock = made.dup()
        return connection

    def readiness(self):
        assert self.process.poll() is None, "the container has ended"
        path = self.pod.containers["serve"]["readinessProbe"]["httpGet"]["path"]
        with contextlib.suppress(ConnectionError):
            return Client(self, {}).request("GET", path).status

    def stop(self):
        os.kill(self.first, signal.SIGTERM)
        return self.process.wait(PATIENCE)


@pytest.fixture
def node_with(bucket, tmp_path):
    network, nodes = Namespaces(), []
    listener = network.socket(FAR, bind=(FIRST_V4, 0))
    listener.listen()
    bucket.relays.append(relay := Relay(bucket.store.port, listener))

    def make(address=NEAR_V4, options="", **settings):
        options = f"{' '.join(ROOMY)} {options}"
        sources = {
            "vmm-settings": {"VMM_STORE": bucket.url, "VMM_SERVE_OPTIONS": options} | settings,
            "vmm-bucket": bucket.env_for(f"http://{FIRST_V4}:{relay.port}"),
            "vmm-fleet": fleet_secret(tmp_path),
        }
        folder = tmp_path / f"node-{len(nodes)}"
        nodes.append(
            Node(network, Pod(DAEMONS["spec"]["template"]["spec"], sources, address, folder))
        )
        nodes[-1].relay = relay
        return nodes[-1]

    yield make
    for node in nodes:
        if node.process:
            node.process.kill()
            node.process.wait()
    network.close()


@pytest.mark.parametrize(("address", "host"), [(NEAR_V4, NEAR_V4), (NEAR_V6, f"[{NEAR_V6}]")])
def test_it_pulls_joins_and_drains(node_with, bucket, own_store, address, host):
    own_store("push", "--as=a/static", "static", bucket.url, env=bucket.direct_env)
    options = "--template base=a/static\r\n --ceiling *.example.test"
    node = node_with(address, options, VMM_IMAGES=" a/static\r\n")
    for _ in "the first pod", "the next":
        node.run("pull")
    node.serve()
    (server,) = children(node.first)
    words = Path(f"/proc/{server}/cmdline").read_text().split("\0")
    assert f"--advertise=http://{host}:{node.pod.port}" in words
    assert Tenant(node, KEYS["alice"]).ids() == [] and len(bucket.list("hosts/")) == 1
    assert node.stop() == 0
    assert not bucket.list("hosts/")


def test_it_outlives_its_server_and_the_bucket(node_with):
    node = node_with(options="--lease-seconds 3")
    node.serve()
    keys = node.pod.folder / "fleet/..data/keys"
    keys.chmod(0o600)
    keys.write_text(f"carol {(key := 'e2b_' + 'c3' * 20)}\n")
    os.kill(node.first, signal.SIGHUP)
    wait_until(
        lambda: Tenant(node, key).request("GET", "/v2/sandboxes").status == 200, "it reloads"
    )

    (server,) = children(node.first)
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: server not in children(node.first) and node.readiness() == 200, "it is back")

    node.relay.cut()
    wait_until(lambda: node.readiness() == 503, "the pod is not ready")
    assert "tcpSocket" in node.pod.containers["serve"]["livenessProbe"]
    node.connect().close()
    node.relay.mend()
    wait_until(lambda: node.readiness() == 200, "the pod is ready again")
    assert node.stop() == 0


def test_bad_settings_end_the_container(node_with):
    assert "set VMM_STORE" in node_with(VMM_STORE="").run("pull", status=125)
    assert "absent" in node_with(VMM_IMAGES="absent").run("pull", status=125)
    assert "--wrong" in node_with(options="--wrong").run("serve", status=125)
