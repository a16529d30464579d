"""Looks at host processes, and reads their pipes without hanging."""

import contextlib
import os
import select
from pathlib import Path

from harness import PATIENCE, wait_until


def read_until(fd, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([fd], [], [], PATIENCE)[0], f"no {wanted} after {seen[-2000:]}"
        part = os.read(fd, 65536)
        assert part, f"the output ended with no {wanted} after {seen[-2000:]}"
        seen += part
    return seen


def uses_store(process, home):
    if os.fsencode(f"VMM_HOME={home}") in (process / "environ").read_bytes().split(b"\0"):
        return True
    # A monitor has no environment, only descriptors.
    return any(os.readlink(fd).startswith(f"{home}/") for fd in (process / "fd").iterdir())


def processes_of(vmm):
    """The live `vmm` processes that work on this store."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text().startswith("vmm") and uses_store(process, vmm.home):
                found.add(int(process.name))
    return found


def wait_until_all_end(vmm):
    wait_until(lambda: not processes_of(vmm), "every process has ended")


def fails_cleanly(vmm, *args, **options):
    wait_until_all_end(vmm)
    before = vmm.files(trails=True)
    line = vmm.fails(*args, **options)
    wait_until_all_end(vmm)
    assert vmm.files(trails=True) <= before
    return line


def stat_fields(pid):
    """/proc/PID/stat from its third field, the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def is_alive(pid):
    try:
        return stat_fields(pid)[0] != "Z"
    except OSError:
        return False


def cpu_seconds(pid):
    return sum(map(int, stat_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
