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
