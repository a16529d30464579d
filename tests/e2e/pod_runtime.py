"""
Runs as a program, in a lab: the image under crun, with a configuration made from each field of a
pod's securityContext. It stands in for a kubelet and a runtime, but has the lab's network and no
RuntimeDefault profile. `pod_runtime.py PLAN` reads what test_container.py wrote there.
"""

import contextlib
import copy
import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import PATIENCE, wait_until
from pod_rig import Pod
from serve_rig import KEYS, Client, Hosted, Tenant

IMAGE = Path("/scratch/image")
FIRST_ID, IDS = 1 << 20, 1 << 16  # of a pod's user namespace
DEVICES = {"devices.kubevirt.io/kvm": "/dev/kvm", "devices.kubevirt.io/tun": "/dev/net/tun"}
NAMESPACES = ["pid", "mount", "ipc", "uts", "cgroup"]


def device(path):
    found = os.stat(path)
    numbers = {"type": "c", "major": os.major(found.st_rdev), "minor": os.minor(found.st_rdev)}
    return numbers | {
        "path": path,
        "fileMode": found.st_mode & 0o777,
        "allow": True,
        "access": "rw",
    }


def isolation(pod, container, context):
    is_privileged = context.get("privileged", False)
    granted = DEVICES if is_privileged else container.get("resources", {}).get("limits", {})
    devices = [device(DEVICES[name]) for name in granted]
    is_whole = is_privileged or context.get("procMount") == "Unmasked"
    linux = {
        "namespaces": [{"type": kind} for kind in NAMESPACES],
        "devices": devices,
        "resources": {"devices": [{"allow": is_privileged, "access": "rwm"}, *devices]},
        "readonlyPaths": [] if is_whole else ["/proc/sys"],
    }
    if not pod.spec["hostUsers"]:
        linux["namespaces"].append({"type": "user"})
        linux["uidMappings"] = [{"containerID": 0, "hostID": FIRST_ID, "size": IDS}]
        linux["gidMappings"] = linux["uidMappings"]
    return linux


def configuration(pod, name):
    container = pod.containers[name]
    context = pod.spec["securityContext"] | container["securityContext"]
    added = [f"CAP_{each}" for each in context["capabilities"].get("add", [])]
    variables = pod.variables(name) | {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
        {"destination": "/dev/pts", "type": "devpts", "source": "devpts"},
        {"destination": "/sys", "source": "/sys", "options": ["rbind", "ro"]},
    ]
    for source, path, is_read_only in pod.mounts(name):
        options = ["bind", "ro" if is_read_only else "rw"]
        mounts.append({"destination": path, "source": str(source), "options": options})
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(IMAGE), "readonly": context["readOnlyRootFilesystem"]},
        "process": {
            "args": pod.command(name),
            "env": [f"{key}={value}" for key, value in variables.items()],
            "cwd": "/",
            "user": {"uid": context["runAsUser"], "gid": context["runAsGroup"]},
            "capabilities": dict.fromkeys(("bounding", "permitted", "effective"), added),
            "noNewPrivileges": not context["allowPrivilegeEscalation"],
        },
        "mounts": mounts,
        "linux": isolation(pod, container, context),
    }


class Node:
    def __init__(self, spec, sources):
        folder = Path(tempfile.mkdtemp(dir="/scratch"))
        folder.chmod(0o755)
        self.pod, self.process = Pod(copy.deepcopy(spec), sources, "10.0.2.15", folder), None
        self.api = Tenant(self, KEYS["alice"])
        # As the kubelet's mounts show them to the pod.
        root = 0 if spec["hostUsers"] else FIRST_ID
        os.chown(folder / "store", root, root)
        for path in (folder / "fleet/..data").iterdir():
            os.chown(path, root, root + spec["securityContext"]["fsGroup"])

    def start(self, name, **streams):
        (self.pod.folder / "config.json").write_text(json.dumps(configuration(self.pod, name)))
        command = ["crun", "run", "--bundle", self.pod.folder, name]
        # With a user namespace, crun 1.8 takes its umask off a device's mode.
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, umask=0, **streams)

    def output(self, name, *command):
        """Of another command in that container, with its status."""
        self.pod.containers["trial"] = self.pod.containers[name] | {
            "command": list(command),
            "args": [],
        }
        process = self.start("trial", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return process.communicate()[0].decode(), process.returncode

    def connect(self):
        return http.client.HTTPConnection(self.pod.address, self.pod.port, timeout=PATIENCE)

    def is_ready(self):
        assert self.process.poll() is None, "the container has ended"
        with contextlib.suppress(ConnectionError):
            return Client(self, {}).request("GET", "/health").status == 200

    def serve(self):
        for container in self.pod.spec["initContainers"]:
            assert self.start(container["name"]).wait() == 0, container["name"]
        self.process = self.start("serve")
        wait_until(self.is_ready, "the pod is ready")
        self.first = json.loads(subprocess.check_output(["crun", "state", "serve"]))["pid"]

    def children(self):
        """Those of the first process, as their names and states by pid."""
        found = {}
        for pid in Path(f"/proc/{self.first}/task/{self.first}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found[int(pid)] = Path(f"/proc/{pid}/stat").read_text().split()[1:3]
        return found

    def signal_server(self, number):
        (pid,) = (pid for pid, (name, _) in self.children().items() if name == "(vmm-serve)")
        os.kill(pid, number)
        return pid

    def crash_while_draining(self):
        self.signal_server(signal.SIGSTOP)
        os.kill(self.first, signal.SIGTERM)
        self.signal_server(signal.SIGKILL)
        assert self.process.wait(PATIENCE) == 128 + signal.SIGKILL

    def crash_server(self):
        pid = self.signal_server(signal.SIGKILL)
        wait_until(lambda: pid not in self.children() and self.is_ready(), "the server is back")

    def stop(self):
        os.kill(self.first, signal.SIGTERM)
        assert self.process.wait(PATIENCE) == 0


def check_each_privilege_is_needed(node):
    # It sleeps, since a first command does not wait for the gateway.
    networked = ["vmm", "run", "--allow=example.test", "--dns=127.0.0.1", "busybox", "--"]
    networked += ["sleep", str(PATIENCE)]
    serve = node.pod.containers["serve"]
    serve["securityContext"]["procMount"] = "Default"
    said, status = node.output("serve", *networked)
    assert status and "/proc/sys" in said, (status, said)
    serve["securityContext"]["procMount"] = "Unmasked"
    for name, path in DEVICES.items():
        serve["resources"]["limits"] = set(DEVICES) - {name}
        said, status = node.output("serve", *networked)
        assert status and path in said, said


def check_jail(node, sandbox):
    user = "--user={runAsUser}:{runAsGroup}".format(**node.pod.spec["securityContext"])
    inspect = "vmm", "inspect", "--json", sandbox.id
    said = subprocess.check_output(["crun", "exec", user, "serve", *inspect])
    described = json.loads(said)
    assert all(described["jail"].values()) and described["network"]["allow"], described
    status = Path(f"/proc/{node.first}/status").read_text()
    assert "CapEff:\t0000000000000000" in status and "Uid:\t0\t" not in status


def main(plan):
    IMAGE.mkdir()
    subprocess.run(["mount", "--bind", plan["image"], IMAGE], check=True)
    first, second = (Node(spec, plan["sources"]) for spec in plan["pods"])
    in_memory = "/files?path=/dev/shm/note"

    first.serve()
    sandbox = first.api.create("busybox")
    sandbox("POST", in_memory, b"kept", {"Content-Type": "application/octet-stream"})
    check_jail(first, sandbox)
    first.crash_server()
    assert sandbox.request("GET", in_memory).body == b"kept"
    first.stop()

    second.serve()
    sandbox = Hosted(second, second.api("POST", f"{sandbox.path}/connect", {"timeout": 3600}))
    assert sandbox.request("GET", in_memory).body == b"kept"
    check_jail(second, sandbox)
    sandbox("POST", in_memory, b"never pushed", {"Content-Type": "application/octet-stream"})
    second.crash_while_draining()

    second.serve()
    second.api("POST", f"{sandbox.path}/connect", {"timeout": 3600})
    assert sandbox.request("GET", in_memory).body == b"never pushed"
    second.crash_server()
    assert len(second.children()) > 1, "it has inherited no keeper"
    second.api("DELETE", sandbox.path)
    wait_until(lambda: len(second.children()) == 1, "the keeper is reaped")
    second.stop()

    check_each_privilege_is_needed(first)
    Path("result").write_text("passed\n")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
