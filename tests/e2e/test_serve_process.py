"""Commands and terminals through `vmm serve`, as E2B's process.Process."""

import base64
import contextlib
import http.client
import random
import socket
import struct

import pytest
from agent_client import ERROR, EXIT, OK, STARTED, STDOUT, encode, join_fields
from harness import repeats, wait_until
from serve_rig import Hosted, Stream, as_user, frame
from test_hostile_agent import (
    BEGUN,
    COMMAND,
    IDENTITY,
    THEN_REPEAT,
    THEN_SILENCE,
    take_over_agent,
)
from test_hostile_agent import frame as agent_frame

MIB = 1 << 20
TAG_LABEL = 120
SUCCESS = {"exitCode": 0, "exited": True, "status": "exit status 0"}
KILLED = {"exitCode": -1, "exited": False, "status": "signal: killed", "error": "signal: killed"}


class Handle:
    """Follows one command, as an SDK's handle does."""

    def __init__(self, stream):
        self.stream, self.end = stream, None
        self.output = {"stdout": bytearray(), "stderr": bytearray(), "pty": bytearray()}
        self.pid = next(stream)["event"]["start"]["pid"]
        self.selector = {"process": {"pid": self.pid}}

    def take(self, message):
        ((kind, event),) = message["event"].items()
        if kind == "data":
            ((name, text),) = event.items()
            self.output[name] += base64.b64decode(text)
        elif kind == "end":
            self.end = event
        return kind

    def expect(self, text, name="stdout"):
        while text not in self.output[name]:
            self.take(next(self.stream))
        return self

    def wait(self):
        for message in self.stream:
            self.take(message)
        return self

    @property
    def text(self):
        return self.output["stdout"].decode()


def request(script, cmd="/bin/sh", cwd=None, envs=None, **fields):
    return {"process": {"cmd": cmd, "args": ["-c", script], "cwd": cwd, "envs": envs}, **fields}


def start(box, script, headers=None, **fields):
    return Handle(box.stream("process.Process/Start", request(script, **fields), headers=headers))


def run(box, script, **options):
    return start(box, script, stdin=False, **options).wait()


def connect(box, headers=None, **selector):
    return Handle(box.stream("process.Process/Connect", {"process": selector}, headers=headers))


def failure(box, method, *messages, headers=None):
    stream = box.stream(f"process.Process/{method}", *messages, headers=headers)
    list(stream)
    return stream.error["code"], stream.error["message"]


def call(box, method, message=None, status=200, **more):
    return box.rpc(f"process.Process/{method}", (message or {}) | more, status=status)


def typed(data, name="stdin"):
    return {"input": {name: base64.b64encode(data).decode()}}


def listed(box):
    return {entry["pid"]: entry for entry in call(box, "List")["processes"]}


def test_a_command_has_its_user_directory_variables_and_end(server):
    box = server.alice.create("busybox", envVars={"A": "sandbox", "B": "sandbox"})
    box("GET", "/health", status=204)
    script = 'echo "$E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID $A $B $USER $PWD"; cat; mkdir sub'
    done = run(box, script, envs={"B": "é 'b'"})
    template = box.created["templateID"]
    assert done.text == f"true {box.id} {template} sandbox é 'b' user /home/user\n"
    assert (done.end, done.stream.error) == (SUCCESS, None)
    for cwd, expected in {"~/sub": "/home/user/sub", "sub": "/home/user/sub", "/": "/"}.items():
        assert run(box, "pwd", cwd=cwd).text == expected + "\n"
    assert run(box, "pwd", cwd="~", headers=as_user("root")).text == "/root\n"

    done = run(box, r"printf '\377\0' >&2; exit 3")
    assert done.output["stderr"] == b"\xff\0"
    status = "exit status 3"
    assert done.end == {"exitCode": 3, "exited": True, "status": status, "error": status}
    assert connect(box, pid=done.pid).wait().end == done.end

    denied = run(box, "nc -w 5 198.51.100.7 81")
    assert b"vmm: the network denied 198.51.100.7:81" in denied.output["stderr"]

    for message, words in [
        (request("", cmd="/bin/bash"), "has no /bin/bash"),
        (request("", cmd="absent"), "absent: command not found"),
        (request("", cmd="/etc"), "cannot run /etc"),
        (request("", cwd="/absent"), "cwd '/absent' does not exist"),
        (request("", cwd="~root"), "cannot expand"),
        (request("", tag="x" * 2000), "at most 1024"),
        (request("", colour=1), "'colour'"),
        (request("", pty={"size": {"cols": 70000}}), "65535"),
        (request("x" * 2 * MIB), "1 MiB"),
        ({}, "'process' is missing"),
    ]:
        code, said = failure(box, "Start", message)
        assert (code, words in said) == ("invalid_argument", True), said
    body = frame(request(""))
    refusal = box("POST", "/process.Process/Start", body, as_user("nobody-here"), status=401)
    assert "invalid username" in refusal["message"]
    box("POST", "/process.Process/Start", body, {"X-Access-Token": None}, status=401)

    server.alice("DELETE", box.path)
    assert "was not found" in box("GET", "/health", status=502)["message"]
    box("POST", "/process.Process/Start", body, status=502)


def test_input_signals_terminals_and_deadlines(server):
    box = server.alice.create("busybox")
    cat = start(box, "cat", tag="cat", envs={"A": "1", "BIG": "x" * 5000}, cwd="/tmp")
    config = {"cmd": "/bin/sh", "args": ["-c", "cat"], "envs": {"A": "1"}, "cwd": "/tmp"}
    assert listed(box) == {cat.pid: {"pid": cat.pid, "tag": "cat", "config": config}}
    second = connect(box, {"Keepalive-Ping-Interval": "1"}, tag="cat")
    assert second.pid == cat.pid
    assert second.take(next(second.stream)) == "keepalive"
    call(box, "SendInput", cat.selector | typed(b"one "))
    messages = [{"start": cat.selector}, {"data": typed(b"two ")}, {"keepalive": {}}]
    assert list(box.stream("process.Process/StreamInput", *messages, {"data": typed(b"3")})) == [{}]
    assert failure(box, "StreamInput", {"data": typed(b"x")})[0] == "invalid_argument"
    call(box, "SendInput", cat.selector | typed(b"x", "pty"), 400)
    call(box, "SendInput", cat.selector, 400, input={"stdin": "?"})
    call(box, "Update", cat.selector, 400, pty={})
    call(box, "CloseStdin", process={"tag": "cat"})
    for handle in cat, second:
        assert (handle.wait().text, handle.end) == ("one two 3", SUCCESS)
    call(box, "SendSignal", cat.selector, 404, signal="SIGNAL_SIGKILL")
    assert failure(box, "Connect", {"process": {"pid": 99999}})[0] == "not_found"

    # More than a pipe holds, for a command that reads late and that nobody listens to.
    counter = start(box, "sleep 0.5; wc -c")
    counter.stream.close()
    call(box, "SendInput", counter.selector | typed(bytes(300_000)))
    call(box, "CloseStdin", counter.selector)
    assert connect(box, pid=counter.pid).wait().text == "300000\n"

    sleeper = start(box, "exec sleep 1000", stdin=False)
    assert "stdin" in call(box, "SendInput", sleeper.selector | typed(b"x"), 400)["message"]
    call(box, "SendSignal", sleeper.selector, 400, signal="SIGNAL_SIGHUP")
    impatient = {"Connect-Timeout-Ms": "100"}
    assert failure(box, "Connect", sleeper.selector, headers=impatient)[0] == "deadline_exceeded"
    call(box, "SendSignal", sleeper.selector, signal="SIGNAL_SIGTERM")
    assert sleeper.wait().end["error"] == "signal: terminated"
    late = start(box, "sleep 1000", impatient).wait()
    assert late.stream.error["code"] == "deadline_exceeded"
    assert connect(box, pid=late.pid).wait().end == KILLED

    shell = start(box, "while read x; do stty size; done", pty={"size": {"cols": 90, "rows": 30}})
    call(box, "SendInput", shell.selector | typed(b"\n", "pty"))
    shell.expect(b"30 90", "pty")
    call(box, "Update", shell.selector, pty={"size": {"cols": 120, "rows": 40}})
    call(box, "SendInput", shell.selector | typed(b"\n", "pty"))
    shell.expect(b"40 120", "pty")
    call(box, "CloseStdin", shell.selector, 400)
    call(box, "SendSignal", shell.selector, signal="SIGNAL_SIGKILL")
    assert (shell.wait().end, listed(box)) == (KILLED, {})


@pytest.mark.soak
def test_commands_outlive_a_restart_a_pause_a_rollback_and_a_fork(server, vmm):
    def check(box, word):
        assert [entry["tag"] for entry in listed(box).values()] == ["echo"]
        handle = connect(box, tag="echo")
        call(box, "SendInput", handle.selector | typed(word))
        return handle.expect(word)

    box = server.alice.create("busybox")
    vmm("exec", "-d", box.id, "sleep", 1000)
    first = start(box, "cat", tag="echo")
    server.restart()
    first.stream.close()
    handle = check(box, b"restarted")

    server.alice("POST", f"{box.path}/pause")
    assert handle.wait().stream.error["code"] == "unavailable"
    box("GET", "/health", status=502)
    call(box, "List", status=502)
    server.alice("POST", f"/v2{box.path}/connect", {})
    handle = check(box, b"resumed")

    vmm("snapshot", box.id, name := f"serve-process-{box.id}")
    call(box, "SendSignal", handle.selector, signal="SIGNAL_SIGKILL")
    assert handle.wait().end == KILLED
    vmm("rollback", box.id, name)
    check(box, b"rolled back").stream.close()
    (child,) = server.alice("POST", f"{box.path}/fork", {})
    child = Hosted(server, child["sandbox"])
    check(child, b"forked").stream.close()
    assert run(child, "echo $E2B_SANDBOX_ID").text == child.id + "\n"
    vmm("rm", box.id, child.id)
    vmm("snapshot", "rm", name)


def unread_stream(server, box, method, message):
    """With so small a window that it soon stalls."""
    connection = server.connect()
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
    connection.sock.connect(("127.0.0.1", server.port))
    connection.request("POST", f"/process.Process/{method}", frame(message), box.headers)
    return Handle(Stream(connection))


def test_many_streams_and_clients_that_stall_or_vanish(server):
    box = server.alice.create("busybox")
    run(box, "true")
    idle_memory, idle_descriptors = server.rss(), server.descriptors()
    count = repeats(10, 200)
    handles = [start(box, "exec cat") for _ in range(count)]
    assert len(listed(box)) == count
    assert server.rss() - idle_memory < MIB + count * 160 * 1024

    before, size = server.rss(), repeats(2, 8) * MIB
    stalled = unread_stream(server, box, "Start", request(f"read x; head -c {size} /dev/zero"))
    reader = connect(box, pid=stalled.pid)
    call(box, "SendInput", stalled.selector | typed(b"\n"))
    assert run(box, "echo answered").text == "answered\n"
    assert (len(reader.wait().output["stdout"]), reader.end) == (size, SUCCESS)
    assert stalled.wait().stream.error["code"] == "resource_exhausted"

    vanishing = unread_stream(server, box, "Start", request(f"head -c {size} /dev/zero; exit 7"))
    vanishing.expect(b"\0")
    at_once = struct.pack("ii", 1, 0)
    vanishing.stream.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    vanishing.stream.close()
    wait_until(lambda: vanishing.pid not in listed(box), "it ends")
    assert connect(box, pid=vanishing.pid).wait().end["exitCode"] == 7
    assert server.rss(peak=True) - before < 4 * MIB

    for handle in handles[:3]:
        call(box, "CloseStdin", handle.selector)
        assert handle.wait().end == SUCCESS
    for handle in handles:
        handle.stream.close()
    wait_until(lambda: server.descriptors() <= idle_descriptors, "all are closed")
    assert len(listed(box)) == count - 3


def test_a_hostile_agent_does_no_harm(server, vmm):
    box = server.alice.create("busybox")
    impostor = take_over_agent(vmm, box.id)
    selector = {"process": {"pid": 2}}
    noise = random.Random(1)
    before = server.rss(peak=True)
    garbage = [
        b"",
        agent_frame(STARTED, b"\xff" * 9),
        agent_frame(ERROR, encode(code=1 << 63, message='"\x1b%n' * 5000)),
        BEGUN + agent_frame(EXIT, encode(outcome=99, exit_code=1 << 40)),
        BEGUN + agent_frame(COMMAND),
        *(noise.randbytes(70_000) for _ in range(repeats(1, 50))),
    ]
    with impostor.control:
        for answer in garbage:
            impostor.answers(answer)
            assert failure(box, "Start", request(""))
            assert box.request("POST", "/process.Process/List", {}).status >= 500
            with contextlib.suppress(http.client.IncompleteRead):
                assert box.at_port(49999).request("POST", "/execute", {"code": ""}).status >= 500

        label = join_fields([(11, b"\xff=\xfe\0"), (11, b"unended"), (50, b"\xff\0")])
        odd = agent_frame(COMMAND, IDENTITY + join_fields([(10, b"\xff\0"), (TAG_LABEL, label)]))
        impostor.answers(odd + agent_frame(OK))
        assert listed(box)[2]["tag"] == "\ufffd"
        impostor.answers(agent_frame(COMMAND, IDENTITY + encode(arg=[""] * 9000)), THEN_REPEAT)
        call(box, "List", status=413)

        impatient = {"Connect-Timeout-Ms": "500"}
        for ending in THEN_SILENCE, THEN_REPEAT:
            impostor.answers(BEGUN + agent_frame(STDOUT, bytes(60_000)), ending)
            assert failure(box, "Start", request(""), headers=impatient)[0] == "deadline_exceeded"
        impostor.answers(b"")
        call(box, "CloseStdin", selector, 503)
    assert server.rss(peak=True) - before < 16 * MIB
    box("GET", "/health", status=204)
