"""`vmm run`, and clones of one image."""

import hashlib
import os
import random
import threading

import pytest
from harness import IN_LAB, PATIENCE, repeats
from processes import read_until, wait_until_all_end

MIB = 1 << 20


def test_python_prints_its_answer_and_nothing_else(vmm):
    done = vmm("run", "python", "--", "python3", "-c", "print(6*7)")
    assert (done.stdout, done.stderr) == (b"42\n", b"")
    assert vmm.json("ls", "--json") == []


def test_an_image_boots_once_with_progress_and_later_runs_restore_it(own_store):
    master, slave = os.openpty()
    with own_store.spawn("run", "static", "--", "/hello", stderr=slave) as first:
        assert first.communicate(timeout=PATIENCE)[0] == b"hello\n"
    os.write(slave, b"the end")
    # On hardware the boot is too short to show any.
    assert b"booting static" in read_until(master, b"the end") or not IN_LAB
    os.close(master)
    os.close(slave)
    wait_until_all_end(own_store)
    after_boot = own_store.files()
    assert len([name for name in after_boot if name.startswith("templates/")]) == 1
    assert own_store.text("run", "static", "--", "/hello") == "hello"
    wait_until_all_end(own_store)
    assert own_store.files() == after_boot


def test_a_file_written_in_one_run_is_gone_in_the_next(vmm):
    vmm("run", "busybox", "--", "sh", "-c", "echo x >/tmp/mark && sync")
    vmm("run", "busybox", "--", "test", "-e", "/tmp/mark", status=1)


def test_an_image_without_a_shell_says_that_it_is_not_found(vmm):
    assert vmm.text("run", "static", "--", "/hello") == "hello"
    (line,) = vmm("run", "static", "--", "sh", "-c", "true", status=127).stderr.splitlines()
    assert b"sh" in line and (b"not found" in line or b"No such file" in line)


def test_clones_run_at_once_and_share_no_files_or_randomness(vmm):
    script = (
        "head -c 16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id; hostname; "
        "touch /tmp/mark-$(hostname); sync"
    )
    count = repeats(6, 20)
    starting = [vmm.spawn("create", "busybox") for _ in range(count)]
    clones = [start.communicate(timeout=PATIENCE)[0].decode().strip() for start in starting]
    assert [row["state"] for row in vmm.json("ls", "--json")] == ["running"] * count
    answers = [vmm.sh(clone, script).splitlines() for clone in clones]
    assert [len(set(column)) for column in zip(*answers, strict=True)] == [count] * 3
    for clone, (_, _, hostname) in zip(clones, answers, strict=True):
        assert vmm.text("exec", clone, "--", "ls", "/tmp") == f"mark-{hostname}"


def test_what_is_piped_in_and_out_is_unchanged(vmm):
    block = random.Random(0).randbytes(MIB)
    sent, received = hashlib.md5(), hashlib.md5()

    def feed(pipe):
        with pipe:
            for number in range(repeats(24, 256)):
                data = number.to_bytes(8, "little") + block[8:]
                sent.update(data)
                pipe.write(data)

    with vmm.spawn("run", "-i", "--timeout", f"{PATIENCE}s", "python", "--", "cat") as run:
        feeder = threading.Thread(target=feed, args=[run.stdin])
        feeder.start()
        while data := os.read(run.stdout.fileno(), MIB):
            received.update(data)
        feeder.join()
    assert run.returncode == 0
    assert received.digest() == sent.digest()


def test_both_vcpus_run_after_a_restore(vmm):
    program = (
        "import os, time\n"
        "for cpu in 0, 1:\n"
        "    os.sched_setaffinity(0, {cpu})\n"
        "    time.sleep(0.01)\n"
        "    print(open('/proc/self/stat').read().split()[38])"
    )
    output = vmm.text("run", "--cpus", 2, "python", "--", "python3", "-c", program)
    assert output.split() == ["0", "1"]


@pytest.mark.soak
def test_memory_above_the_hole_is_there_and_survives_a_restore(vmm):
    sandbox = vmm.text("create", "--mem", f"{repeats(4, 64)}G", "busybox")
    ranges = vmm.sh(sandbox, "grep 'System RAM' /proc/iomem", "-u", "root")
    assert f"100000000-{(repeats(4, 64) + 1 << 30) - 1:x}" in ranges
    # Linux hands out its highest zone first.
    digest = vmm.sh(sandbox, "head -c 1000000 /dev/urandom | tee /dev/shm/data | md5sum")
    clone = vmm.text("fork", sandbox)
    assert vmm.sh(clone, "md5sum </dev/shm/data") == digest


def test_the_smallest_machine_runs_a_command(vmm):
    assert vmm.text("run", "--mem", "64M", "busybox", "--", "echo", "fits") == "fits"


def test_the_lean_kernel_has_what_real_software_needs(vmm):
    program = """
import ctypes, os, socket
libc = ctypes.CDLL(None)
assert {"cpu", "memory", "pids"} <= set(open("/sys/fs/cgroup/cgroup.controllers").read().split())
assert libc.inotify_init() >= 0
assert libc.syscall(444, None, 0, 1) >= 1, "Landlock"
assert "Seccomp_filters" in open("/proc/self/status").read()
socket.socket(socket.AF_INET6).bind(("::1", 0))
for name in "lower", "upper", "work", "merged":
    os.mkdir(name)
layers = b"lowerdir=lower,upperdir=upper,workdir=work"
assert libc.mount(b"o", b"merged", b"overlay", 0, layers) == 0
assert libc.unshare(0x7E020000) == 0, "every namespace"
"""
    vmm("run", "-u", "root", "python", "--", "python3", "-c", program)
