"""The audit trail holds what was done, by whichever client, and nothing that a guest can abuse."""

import socket
import time

from agent_client import EXEC, HELLO, MKDIR, MOVE, REMOVE, WRITE, Agent, encode, join_fields, send
from harness import PATIENCE, wait_until
from jail_tools import KIB, MIB, install_mischief, is_harmless, trail
from processes import read_until
from snapshot_tools import ROOT

TRAIL_FILE = 4 * MIB
GUEST_EVENTS_A_SECOND = 20
# Sets a terminal's title, clears it, does so again with an 8-bit control, and overwrites the line.
ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b2J\rmark"


def pick(event, *keys):
    return [event.get(key) for key in keys]


def dropped(vmm, sandbox):
    return vmm.json("stats", "--json", sandbox)["audit_events_dropped"]


def test_a_life_is_logged_in_order_and_outlives_rollback_and_removal(vmm):
    sandbox = vmm.text("create", "--name", "watched", "--pids", 40, "busybox")
    with vmm.spawn("audit", "--follow", "watched") as follower:
        try:
            followed = read_until(follower.stdout.fileno(), b'"start"')
            vmm("snapshot", sandbox, "point")
            vmm("exec", sandbox, "touch", "undone")
            followed += read_until(follower.stdout.fileno(), b'"result"')
            before = vmm("audit", sandbox).stdout
            vmm("rollback", sandbox, "point")
            vmm("update", sandbox, "--pids", 50)
            vmm("pause", sandbox)
            vmm("resume", sandbox)
            vmm("exec", sandbox, "true")
            vmm("rm", sandbox)
            followed += follower.communicate(timeout=PATIENCE)[0]
        finally:
            follower.kill()
    whole = vmm("audit", sandbox).stdout
    assert follower.returncode == 0 and whole.startswith(before)
    assert followed == whole == vmm("audit", "watched").stdout

    events = trail(vmm, sandbox)
    assert " ".join(event["event"] for event in events) == (
        "start snapshot exec result rollback update pause resume exec result end"
    )
    assert all(event["sandbox"] == sandbox and event["time"] for event in events)
    start, snapshot, first, _, rollback, update, _, resume, second, _, end = events
    assert pick(start, "name", "from") == ["watched", "busybox"]
    assert [event["limits"]["pids"] for event in (start, update, resume)] == [40, 50, 50]
    assert snapshot["snapshot"] == rollback["snapshot"] == "point"
    assert first["request"] < second["request"] and "removed" in end["reason"]

    successor = vmm.text("create", "--name", "watched", "busybox")
    assert trail(vmm, "watched")[0]["sandbox"] == successor
    assert vmm("audit", sandbox).stdout == whole
    assert "no audit trail" in vmm.fails("audit", "never-made")


def test_commands_are_logged_with_the_names_of_variables_but_no_values(vmm, small_sandbox):
    variables = ("-e", "TOKEN=hush=hush", "-e", "INHERITED")
    script = "cat; echo more >&2; exit 3"
    vmm.sh(
        small_sandbox,
        script,
        *(*ROOT, *variables, "-i", "--cwd", "/tmp"),
        input=b"hush",
        env={"INHERITED": "hush"},
        status=3,
    )
    vmm.sh(small_sandbox, "kill -9 $$", status=137)
    vmm("exec", small_sandbox, "absent", status=127)
    number = vmm.text("exec", "-d", small_sandbox, "sleep", 7000)
    vmm("kill", small_sandbox, number)
    vmm("attach", small_sandbox, number, status=143)

    assert b"hush" not in vmm("audit", small_sandbox).stdout
    events = trail(vmm, small_sandbox)[1:]
    requests, results = events[::2], events[1::2]
    assert [event["event"] for event in requests] == [*["exec"] * 4, "signal", "attach"]
    assert [event["request"] for event in requests] == [event["request"] for event in results]
    assert pick(requests[0], "argv", "user", "cwd") == [["sh", "-c", script], "root", "/tmp"]
    assert requests[0]["env"] == ["TOKEN", "INHERITED"] and requests[1]["user"] == "user"
    outcomes = " ".join(event["outcome"] for event in results)
    assert outcomes == "exited signalled failed detached done signalled"
    assert pick(results[0], "exit_code", "bytes_in", "bytes_out") == [3, 4, 9]
    assert all(pick(results[0], "wall_us", "cpu_us", "peak_memory_bytes"))
    assert results[1]["signal"] == 9 and "absent" in results[2]["error"]
    assert pick(requests[4], "command", "signal") == [int(number), 15]
    assert vmm.json("stats", "--json", small_sandbox)["usage"]["commands"] == 4


def test_a_run_and_a_fork_have_trails_of_their_own(vmm, small_sandbox):
    vmm("run", "--name", "brief", "busybox", "--", "true")
    wait_until(lambda: trail(vmm, "brief", "end"), "its end is logged")
    assert [event["event"] for event in trail(vmm, "brief")] == ["start", "exec", "result", "end"]
    vmm("exec", vmm.text("fork", small_sandbox), "true")
    assert [event["event"] for event in trail(vmm, small_sandbox)] == ["start", "snapshot"]


def test_transfers_and_direct_clients_are_logged(vmm, small_sandbox, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/file").write_bytes(bytes(1000))
    vmm("cp", tmp_path / "tree", f"{small_sandbox}:/tmp")
    vmm("cp", f"{small_sandbox}:/tmp/tree/file", tmp_path / "back")
    agent = Agent(vmm, small_sandbox)
    agent.request(MKDIR, path="/tmp/made")
    agent.request(WRITE, b"12345", path="/tmp/made/a", user="root")
    agent.request(MOVE, path="/tmp/made/a", new_path="/tmp/made/b")
    assert agent.read("/tmp/made/b") == b"12345"
    agent.request(REMOVE, path="/tmp/made", recursive=1)
    assert agent.run("echo", "direct") == (b"direct\n", 0)
    with agent.begin(EXEC, arg=["sleep", "7000"]):
        wait_until(lambda: len(trail(vmm, small_sandbox, "exec")) == 2, "it is logged")
    vmm("rm", small_sandbox)

    events = [event for event in trail(vmm, small_sandbox) if "request" in event]
    requests, results = events[::2], events[1::2]
    assert [pick(event, "event", "path") for event in requests] == [
        ["copy_in", "/tmp"],
        ["copy_out", "/tmp/tree/file"],
        ["mkdir", "/tmp/made"],
        ["write", "/tmp/made/a"],
        ["move", "/tmp/made/a"],
        ["read", "/tmp/made/b"],
        ["remove", "/tmp/made"],
        ["exec", None],
        ["exec", None],
    ]
    assert requests[3]["user"] == "root" and requests[7]["argv"] == ["echo", "direct"]
    assert [event["bytes_in"] for event in results] == [1000, 0, 0, 5, 0, 0, 0, 0, 0]
    assert [event["bytes_out"] for event in results] == [0, 1000, 0, 0, 0, 5, 0, 7, 0]
    assert results[0]["entries"] == 2 and results[-1]["outcome"] == "disconnected"


def test_a_second_request_on_a_connection_cannot_go_unlogged(vmm, small_sandbox):
    with Agent(vmm, small_sandbox).begin(HELLO) as stream:
        try:
            send(stream, EXEC, encode(arg=["touch", "unlogged"]))
            while stream.recv(4096):
                pass
        except ConnectionError:
            pass
    assert vmm.sh(small_sandbox, "ls") == ""


def test_the_trail_is_rotated_and_counts_what_it_discards(vmm, small_sandbox):
    agent = Agent(vmm, small_sandbox)
    # A control character takes six bytes of the trail, so few requests fill it.
    arguments = join_fields([(10, b"absent\0"), (10, b"\1" * 40 * KIB + b"\0")])
    requests = 2 * TRAIL_FILE // (6 * 32 * KIB) + 5
    for _ in range(requests):
        with agent.open(socket.socket.connect, "socket") as stream:
            send(stream, EXEC, arguments)
            assert stream.recv(1)
    files = list((vmm.home / "audit").glob(f"{small_sandbox}*"))
    assert len(files) == 2
    assert all(path.stat().st_size < TRAIL_FILE + 256 * KIB for path in files)
    events = trail(vmm, small_sandbox)
    (rotated,) = (event for event in events if event["event"] == "rotated")
    assert rotated["discarded_events"] == dropped(vmm, small_sandbox)
    assert len(events) - 1 + rotated["discarded_events"] == 1 + 2 * requests
    assert events[-1]["request"] == requests and events[-2]["cut_bytes"] >= 8 * KIB


def test_a_flood_from_the_guest_is_counted(vmm, small_sandbox):
    install_mischief(vmm, small_sandbox)
    began = time.monotonic()
    vmm("exec", small_sandbox, "mischief", "dial", 5000, attempts := 400)

    def tally():
        events = trail(vmm, small_sandbox, "guest_connect", "dropped")
        return events if sum(event.get("events", 1) for event in events) == attempts else None

    events = wait_until(tally, "every attempt is logged or counted")
    counted = sum(event.get("events", 0) for event in events)
    assert counted == dropped(vmm, small_sandbox)
    assert attempts - counted <= GUEST_EVENTS_A_SECOND * (time.monotonic() - began + 2)
    assert pick(events[0], "event", "port", "accepted") == ["guest_connect", 5000, False]
    assert trail(vmm, small_sandbox, "result")[-1]["exit_code"] == 0


def test_guest_text_is_printed_harmlessly(vmm, small_sandbox):
    vmm("snapshot", small_sandbox, "before")
    script = 'touch "/$1"; printf "%s\\377\\n" "$1" >/dev/console'
    vmm("exec", *ROOT, small_sandbox, "sh", "-c", script, "sh", ESCAPES)
    vmm("exec", "-d", small_sandbox, "sh", "-c", "sleep 7000; :", ESCAPES)
    wait_until(lambda: "mark" in vmm.text("logs", small_sandbox), "the console has it")
    for command, *rest in ["logs"], ["logs", "--json"], ["audit"], ["ps"], ["diff", "before"]:
        output = vmm(command, small_sandbox, *rest).stdout
        assert b"mark" in output and is_harmless(output), (command, output)
    assert trail(vmm, small_sandbox, "exec")[0]["argv"][-1] == ESCAPES
