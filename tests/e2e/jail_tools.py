"""What the tests of the jail, the limits and the audit trail share."""

import contextlib
import functools
import json
import os
import subprocess
from pathlib import Path

from harness import GUESTS, PATIENCE, Vmm

KIB, MIB = 1 << 10, 1 << 20
ORDINARY_ID = 1234
CGROUPS = Path("/sys/fs/cgroup")
DELEGATION_HINT = "systemd-run --user --scope -p Delegate=yes"
MECHANISMS = ("namespaces", "landlock", "seccomp")
NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
KEEPER_CAPABILITIES = 1 << 1 | 1 << 3 | 1 << 5 | 1 << 28


class Wrapped(Vmm):
    """The same store, with every command run by another."""

    def __init__(self, vmm, *prefix):
        super().__init__(vmm.home)
        self.env = vmm.env
        self.prefix = [*map(str, prefix), *getattr(vmm, "prefix", ())]

    def __call__(self, *args, **options):
        return super().__call__(*args, prefix=self.prefix, cwd="/", **options)


def without(vmm, feature):
    return Wrapped(vmm, (GUESTS / "without").resolve(), feature)


def install_mischief(vmm, sandbox):
    vmm("cp", GUESTS / "mischief", f"{sandbox}:/bin/mischief")


def checks_of(report):
    return {check["name"]: check for check in report["checks"]}


@functools.cache
def host_limits_cpu():
    done = subprocess.run(
        ["vmm", "doctor", "--json"], capture_output=True, timeout=PATIENCE, check=False
    )
    return checks_of(json.loads(done.stdout))["cgroup"]["ok"]


def cpu_limit(vmm, cpus):
    """The option. Where this user has no cgroup to manage, checks the refusal and gives none."""
    option = ["--cpu-limit", cpus]
    if host_limits_cpu():
        return option
    assert DELEGATION_HINT in vmm.fails("create", *option, "busybox")
    return []


def cgroup_of(task):
    """Of a folder in /proc."""
    return CGROUPS / (task / "cgroup").read_text().rpartition("0::/")[2].strip()


def status_of(task):
    lines = (line.partition(":") for line in (task / "status").read_text().splitlines())
    return {key: value.strip() for key, _, value in lines}


def process_of(about, role):
    return Path(f"/proc/{about[f'{role}_pid']}")


def for_each_thread(process, read):
    """Leaves out the workers that end meanwhile."""
    found = []
    for task in (process / "task").iterdir():
        with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
            found.append(read(task))
    return found


def own_namespaces(task):
    return {
        name
        for name in NAMESPACES
        if os.readlink(task / "ns" / name) != os.readlink(f"/proc/self/ns/{name}")
    }


def filters_of(status):
    """Beyond those that the tests themselves run under."""
    return int(status["Seccomp_filters"]) - int(status_of(Path("/proc/self"))["Seccomp_filters"])


def assert_jailed(about, wrapper_filters=0):
    monitor = process_of(about, "monitor")
    threads = for_each_thread(monitor, lambda task: (status_of(task), own_namespaces(task)))
    assert len(threads) > about["cpus"]
    for status, namespaces in threads:
        for kind in "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb":
            assert int(status[kind], 16) == 0, (status["Name"], kind)
        assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()
        assert status["NoNewPrivs"] == "1" and filters_of(status) == 1 + wrapper_filters
        assert namespaces == set(NAMESPACES)
    assert os.listdir(monitor / "root") == []
    (mount,) = (monitor / "mounts").read_text().splitlines()
    assert " / tmpfs ro," in mount
    assert not (monitor / "net/route").read_text().splitlines()[1:]
    assert (monitor / "environ").read_bytes() == b""

    keeper = status_of(process_of(about, "keeper"))
    assert keeper["NoNewPrivs"] == "1" and filters_of(keeper) == 1 + wrapper_filters
    assert int(keeper["CapPrm"], 16) & ~KEEPER_CAPABILITIES == 0
    assert about["jail"] == dict.fromkeys(MECHANISMS, True)


def peak_bytes(process):
    return int(status_of(process)["VmHWM"].split()[0]) * KIB


def descriptors_of(process):
    """(what it is, whether it is open for writing) for each."""
    found = []
    for fd in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            flags = (process / "fdinfo" / fd.name).read_text().split("flags:")[1].split()[0]
            found.append((os.readlink(fd), int(flags, 8) & os.O_ACCMODE != os.O_RDONLY))
    return found


def trail(vmm, sandbox, *kinds):
    """A sandbox's audit events: all, or those of some kinds."""
    events = map(json.loads, vmm("audit", sandbox).stdout.decode("ascii").splitlines())
    return [event for event in events if not kinds or event["event"] in kinds]


def overruns(vmm, sandbox):
    """The counters that are not 0."""
    counters = vmm.json("stats", "--json", sandbox)["overruns"]
    return {limit: count for limit, count in counters.items() if count}


def is_harmless(output):
    """Whether a terminal would only print it."""
    return all(character.isprintable() or character in "\n\t" for character in output.decode())
