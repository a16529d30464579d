"""The rules inside a guest, and the ways round them that its ordinary user would try."""

import subprocess

from harness import PATIENCE

ROOT = ("--user", "root")
REFUSED = "process limit"

# Prints the lines of its stdin that succeed. A missing program must not pass for a refusal.
TRY_EACH = """
while read -r line; do
    (eval "$line") >/dev/null 2>&1 </dev/null
    case $? in 0) echo "$line" ;; 127) echo "not found: $line" ;; esac
done
"""


def remount_root(flags):
    """The image has no mount program."""
    call = f'ctypes.CDLL(None).mount(None, b"/", None, {flags}, None)'
    return f"python3 -Sc 'import ctypes, sys; sys.exit({call})'"


MS_REMOUNT, MS_NOATIME, MS_BIND = 32, 1024, 4096
UNFREEZE_ROOT = remount_root(MS_REMOUNT | MS_NOATIME)
UNFREEZE_OWN_COPY = "unshare -Urm " + remount_root(MS_REMOUNT | MS_NOATIME | MS_BIND)


def succeeding(vmm, sandbox, attempts, *flags):
    lines = "".join(f"{attempt}\n" for attempt in attempts).encode()
    return vmm.sh(sandbox, TRY_EACH, "-i", *flags, input=lines).splitlines()


def check(vmm, sandbox, *flags, allowed=(), refused=()):
    assert succeeding(vmm, sandbox, [*refused, *allowed], *flags) == list(allowed)


def snapshot_after(vmm, script, *flags):
    sandbox = vmm.text("create", *flags, "python")
    vmm.sh(sandbox, script)
    return sandbox, vmm.text("snapshot", sandbox)


def test_a_read_only_root_has_a_bounded_workspace(vmm, tmp_path):
    original = vmm.text("create", "python")
    vmm.sh(original, "mkdir -m 777 /data", *ROOT)
    vmm.sh(original, "mkdir old && echo kept >old/file")
    sandbox = vmm.text("create", "--read-only", vmm.text("snapshot", original))
    (tmp_path / "copied").write_text("copied")
    vmm("cp", tmp_path / "copied", f"{sandbox}:/home/user/")
    check(
        vmm,
        sandbox,
        refused=[
            ": >/data/file",
            UNFREEZE_OWN_COPY,
            "ls /run/vmm/private/workspace",
        ],
        allowed=[
            ": >/tmp/file && : >/var/tmp/file",
            "mv old new && grep kept new/file && echo more >>new/file",
            "grep copied copied",
            "unshare -Urm true",
        ],
    )
    assert "No space left" in vmm.sh(sandbox, "fallocate -l 200M /tmp/big 2>&1; true")
    vmm.sh(sandbox, f"{UNFREEZE_ROOT} && : >/data/file", *ROOT)


def test_a_root_that_is_being_written_stops_a_read_only_start(vmm):
    _, snapshot = snapshot_after(vmm, "exec 3>log; sleep 1000 &")
    assert "cannot make the root read-only" in vmm.fails("create", "--read-only", snapshot)


def test_protected_paths_resist_every_detour(vmm):
    _, snapshot = snapshot_after(
        vmm,
        "mkdir -p a/b tree/sub real && echo x | tee a/b/file tree/sub/file real/file"
        " && ln a/b/file hard && ln -s a/b/file soft && ln -s real link",
    )
    paths = ["a/b/file", "/home/user/tree", "link/file", "absent", "no/such/dir/", "/tmp/absent"]
    for extra in ([], ["--read-only"]):
        flags = [f"--protect={path}" for path in paths] + extra
        sandbox = vmm.text("create", *flags, snapshot)
        check(
            vmm,
            sandbox,
            refused=[
                "echo y >>a/b/file",
                "echo y >>soft",
                "echo y >>hard && grep y a/b/file",
                "ln a/b/file a/b/other",
                "chmod 666 a/b/file",
                "rm -f a/b/file",
                ": >a/b/new && mv -f a/b/new a/b/file",
                "mv a/b a/c",
                "mv a c",
                "echo y >>tree/sub/file",
                ": >tree/sub/new",
                "mv tree bush",
                "echo y >>real/file",
                "rm link",
                "ln -sfn /tmp link",
                "echo y >absent",
                "rm -f absent",
                "echo y >/tmp/absent",
                ": >no/such/dir/file",
                "mv no yes",
                "unshare -Urm true",
            ],
            allowed=[
                "grep x a/b/file && grep x link/file",
                ": >a/b/free && mv a/b/free a/free && rm a/free",
                ": >no/such/file",
            ],
        )


def test_a_namespace_that_would_miss_a_protection_stops_the_start(vmm):
    _, snapshot = snapshot_after(vmm, "unshare -Urm sh -c 'sleep 1000 &'")
    assert "namespace" in vmm.fails("create", "--protect", "a/file", snapshot)
    sandbox = vmm.text("create", "--protect", "file", snapshot)
    check(
        vmm,
        sandbox,
        refused=["unshare -Urm sh -c 'echo y >file || rm file'"],
        allowed=["unshare -Urm true"],
    )


def test_the_preset_covers_shells_and_git_and_hides_nothing(vmm):
    _, snapshot = snapshot_after(
        vmm, "echo 'export SEEN=profile' >.profile; mkdir -p repo/.git; : >repo/.git/config"
    )
    sandbox = vmm.text("create", "--protect", "config", snapshot)
    names = [".profile", ".bashrc", ".bash_profile", ".zshenv", ".gitconfig", ".config/git/config"]
    names += ["repo/.git/config", "repo/.git/hooks/pre-commit"]
    check(
        vmm,
        sandbox,
        refused=[f"echo x >>{name}" for name in names] + ["mv .config c", "mv repo/.git repo/g"],
        allowed=["mkdir .config/other", ": >repo/.git/index", "bash -lc '[ $SEEN = profile ]'"],
    )


def test_the_policy_follows_a_sandbox_and_its_snapshots(vmm):
    def assert_in_force(sandbox):
        check(
            vmm,
            sandbox,
            refused=["echo x >>.bashrc", "mv .config c"],
            allowed=[
                ": >file",
                "grep '^/dev/vda / ext4 ro' /proc/mounts",
                "grep -x 20 /sys/fs/cgroup/commands/pids.max",
                "[ $(grep -c ' /home/user overlay' /proc/mounts) = 1 ]",
            ],
        )

    # The workspace is then mounted over paths that are protected already.
    _, protected = snapshot_after(vmm, "true", "--protect", "config")
    policy = ("--read-only", "--protect", "config", "--pids", 20)
    sandbox = vmm.text("create", *policy, protected)
    assert_in_force(sandbox)
    assert_in_force(vmm.text("create", *policy, vmm.text("snapshot", sandbox)))
    assert_in_force(vmm.text("fork", sandbox))
    vmm("rollback", sandbox, protected)
    assert_in_force(sandbox)
    vmm.sh(sandbox, f"{UNFREEZE_ROOT} && echo max >/sys/fs/cgroup/commands/pids.max", *ROOT)
    vmm("pause", sandbox)
    vmm("resume", sandbox)
    assert_in_force(sandbox)


def test_the_process_limit_is_exact_and_changes_live(vmm):
    sandbox = vmm.text("create", "--pids", 1, "python")
    ids = ("exec", sandbox, "--", "cat", "/proc/sys/kernel/random/boot_id", "/run/vmm/generation")
    before = vmm.text(*ids)
    fork = ("exec", sandbox, "--", "sh", "-c", "/bin/true && echo forked")
    refused = vmm(*fork, status=None)
    assert refused.returncode and REFUSED in refused.stderr.decode()
    vmm("update", sandbox, "--pids", 2)
    assert vmm(*fork).stderr == b""
    assert vmm.text(*ids) == before


def test_hooks_need_no_process_slot(vmm, sandbox):
    hook = "/etc/vmm/wake.d/note"
    script = b"#!/bin/sh\necho woken | cat >/run/note\n"
    install = f"mkdir -p /etc/vmm/wake.d && cat >{hook} && chmod +x {hook}"
    vmm.sh(sandbox, install, "-i", *ROOT, input=script)
    limited = vmm.text("create", "--pids", 1, vmm.text("snapshot", sandbox))
    assert vmm.text("exec", limited, "--", "cat", "/run/note") == "woken"


def test_a_sandbox_with_no_slot_left_can_still_be_managed(vmm, tmp_path):
    sandbox = vmm.text("create", "--pids", 8, "python")
    # The subshell ends at the fork that is refused, and a second child takes its slot.
    fill = "(while :; do sleep 1000 & done) 2>/dev/null; sleep 1000 & echo full; wait"
    with vmm.spawn("exec", sandbox, "--", "sh", "-c", fill, stdin=subprocess.DEVNULL) as bomb:
        try:
            assert bomb.stdout.readline() == b"full\n"
            assert REFUSED in vmm.fails("exec", sandbox, "--", "true")
            vmm("cp", f"{sandbox}:/etc/hostname", tmp_path)
            (command,) = vmm.json("ps", "--json", sandbox)
            vmm("kill", "--signal", "KILL", sandbox, command["command"])
            assert REFUSED in bomb.communicate(timeout=PATIENCE)[1].decode()
        finally:
            bomb.kill()
    vmm("exec", "--timeout", "1s", sandbox, "--", "sh", "-c", fill, status=124)
    assert vmm.sh(sandbox, "echo free") == "free"


def test_a_full_disk_and_a_killed_child_are_named(vmm, sandbox):
    # A low ceiling spares the lab from touching all of the guest's memory.
    vmm.sh(sandbox, "echo 16M >/sys/fs/cgroup/commands/memory.max", *ROOT)
    hog = vmm("exec", sandbox, "--", "sh", "-c", "tail /dev/zero; true")
    assert b"ran out of memory" in hog.stderr
    fill = "fallocate -l 1T big; cat /dev/zero >rest"
    assert b"disk is full" in vmm("exec", sandbox, "--", "sh", "-c", fill, status=1).stderr
    assert vmm("exec", sandbox, "--", "rm", "big").stderr == b""


NETWORK_PROBE = """
import _socket as s, ctypes, errno
def outcome(action):
    try:
        action()
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
own = s.socket()
own.bind(("127.0.0.1", 0))
own.listen()
print(outcome(lambda: s.socket().connect(own.getsockname())))
print(outcome(lambda: s.socket().connect(("127.0.0.1", 8000))))
print(outcome(lambda: s.socket(s.AF_VSOCK)))
IO_URING_SETUP = 425
print(ctypes.CDLL(None).syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120)) >= 0)
"""

SERVER = """
import _socket, os, signal
server = _socket.socket()
server.bind(("127.0.0.1", 8000))
server.listen()
if pid := os.fork():
    print(pid)
else:
    signal.pause()
"""


def test_no_net_leaves_one_command_only_its_own_loopback(vmm, sandbox):
    def python(script, *flags):
        return vmm.text("exec", *flags, sandbox, "--", "python3", "-Sc", script).split()

    (server,) = python(SERVER)
    assert python(NETWORK_PROBE, "--no-net") == ["ok", "ECONNREFUSED", "EAFNOSUPPORT", "False"]
    assert python(NETWORK_PROBE) == ["ok", "ok", "ok", "True"]
    check(
        vmm,
        sandbox,
        "--no-net",
        refused=[f"nsenter -t {server} -n true", f": </proc/{server}/mem"],
        allowed=["mkdir a b && : >a/file && ln a/file b/file"],
    )


def test_writable_confines_one_command(vmm, sandbox):
    vmm.sh(sandbox, "mkdir out && echo x >file && ln -s ../file out/link")
    outsider = vmm.sh(sandbox, "sleep 1000 & echo $!")
    check(
        vmm,
        sandbox,
        *("--writable", "out", "--writable", "/var/tmp"),
        refused=[
            "echo y >>file",
            "echo y >>out/link",
            ": >out/../new",
            ": >/tmp/new",
            ": >/dev/shm/new",
            "chmod 600 file",
            "truncate -s 0 file",
            "rm file",
            "ln file out/hard",
            f"echo y >>/proc/{outsider}/cwd/file",
            f"chmod 600 /proc/{outsider}/root/home/user/file",
            UNFREEZE_OWN_COPY,
        ],
        allowed=["mkdir out/sub && : >out/sub/new && mv out/sub/new /var/tmp", "echo >/dev/null"],
    )
    here = ("--cwd", "out", "--writable", ".", "--no-net")
    assert vmm.sh(sandbox, ": >new && echo piped >/dev/stdout", *here) == "piped"
    assert vmm.sh(sandbox, "echo typed >/dev/tty", "-t", *here) == "typed"
    assert vmm.sh(sandbox, ": >/tmp/new && cat file", "--writable", "/") == "x"
    assert "missing" in vmm.fails("exec", "--writable", "missing", sandbox, "--", "true")
    vmm.sh(sandbox, "echo y >>file")
