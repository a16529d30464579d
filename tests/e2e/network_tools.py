"""What the tests of the network share."""

import contextlib
import json
import subprocess
from pathlib import Path

from harness import Vmm, wait_until
from jail_tools import Wrapped, status_of, trail
from mock_namespaces import DNS_V4
from snapshot_tools import ROOT

PROBE = Path(__file__).parent.parent / "guests/net_probe.py"
HOST = "host.vmm.internal"
GUEST_CA = "/tmp/ca.pem"


def make_probe_store(shared, home, world):
    """A store with the snapshot `probe`: devel, with the probe running and the mocks' CA."""
    shared("rm", shared.text("create", "devel"))
    subprocess.run(["cp", "-al", shared.home, home], check=True)
    store = Vmm(home)
    sandbox = store.text("create", "devel")
    store("cp", PROBE, f"{sandbox}:/tmp/probe.py")
    store("cp", world.ca, f"{sandbox}:{GUEST_CA}")
    script = "mkfifo /tmp/calls /tmp/results; ulimit -n 4096; python3 -IS /tmp/probe.py &"
    store.sh(sandbox, script, *ROOT)
    Guest(store, sandbox).expect({("resolve", "127.0.0.1"): ["127.0.0.1"]})
    store.sh(sandbox, "curl --version")
    store("snapshot", sandbox, "probe")
    store("rm", sandbox)
    return Wrapped(store, *world.prefix)


def allow(*rules):
    return [word for rule in rules for word in ("--allow", rule)]


def hello(name):
    return f"hello from {name}"


def hint(host):
    return f"vmm: denied {host} (allow it with: --allow {host})"


class Guest:
    """A sandbox in which tests/guests/net_probe.py runs. `stderr` is that of the latest command."""

    def __init__(self, vmm, sandbox):
        self.vmm, self.id, self.stderr = vmm, sandbox, ""

    @classmethod
    def start(cls, vmm, *flags, **options):
        return cls(vmm, vmm.text("create", "--dns", DNS_V4, *flags, "probe", **options))

    def run(self, script, *flags, **options):
        done = self.vmm("exec", *ROOT, *flags, self.id, "--", "sh", "-c", script, **options)
        self.stderr = done.stderr.decode()
        return done.stdout.decode().strip()

    def call(self, *calls):
        """Each call is the name of one of the probe's functions, and then its arguments."""
        script = 'echo "$CALLS" >/tmp/calls; read -r line </tmp/results; printf %s "$line"'
        return json.loads(self.run(script, "-e", f"CALLS={json.dumps(calls)}"))

    def expect(self, results):
        """Makes the calls that are the keys, in order."""
        got = dict(zip(results, self.call(*results), strict=True))
        wrong = {call: result for call, result in got.items() if result != results[call]}
        assert not wrong, f"{wrong}\n{self.stderr}"

    def net(self, *flags, **options):
        return self.vmm("net", self.id, *flags, **options)

    def fork(self, **options):
        return Guest(self.vmm, self.vmm.text("fork", self.id, **options))

    def event(self, kind, **wanted):
        """The first such event in the audit trail, once there is one."""

        def find():
            events = trail(self.vmm, self.id, kind)
            return next((event for event in events if wanted.items() <= event.items()), None)

        return wait_until(find, f"the trail has a {kind} with {wanted}")


def gateways_of(sandbox):
    """The folders in /proc of its gateway and of that one's steward."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if words[0].endswith(b"vmm-gateway") and sandbox.encode() in words:
                found.append(process)
    return found


def gateway_of(sandbox, name="vmm-gateway"):
    (found,) = (each for each in gateways_of(sandbox) if status_of(each)["Name"] == name)
    return found
