"""How a sandbox's network settings are kept and changed. No test here sends anything out."""

import errno
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from agent_client import Agent, receive
from harness import PATIENCE, wait_until
from jail_tools import trail
from network_tools import allow, gateways_of

VALUE = "a-value-that-must-not-linger"
AGENT_DIAL, DIAL = 0x2A, 0x10B


def settings(vmm, sandbox):
    return vmm.json("net", "--json", sandbox)


def folder(vmm, sandbox):
    return {path.name for path in (vmm.home / "sandboxes" / sandbox).iterdir()}


def test_changes_at_once_are_all_kept_and_a_refused_one_is_not(vmm, small_sandbox, tmp_path):
    damaged = tmp_path / "ca.pem"
    damaged.write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    refused = "net", small_sandbox, *allow("refused.test"), "--ca", damaged
    assert "network" not in folder(vmm, small_sandbox)
    assert "certificate" in vmm.fails(*refused)

    names = [f"host{number}.test" for number in range(4)]
    changes = [vmm.spawn("net", "--add", small_sandbox, *allow(name)) for name in names]
    assert [change.communicate(timeout=PATIENCE) for change in changes] == [(b"", b"")] * 4
    assert "certificate" in vmm.fails(*refused)
    vmm("pause", small_sandbox)
    assert "certificate" in vmm.fails(*refused)
    assert sorted(settings(vmm, small_sandbox)["allow"]) == names
    assert trail(vmm, small_sandbox, "net")[-1]["network"] == settings(vmm, small_sandbox)

    vmm("net", small_sandbox, "--deny", names[0])
    assert gateways_of(small_sandbox)
    assert vmm.json("net", "--json", small_sandbox, *allow("only.test"))["deny"] == names[:1]
    assert vmm.json("inspect", small_sandbox)["network"]["allow"] == ["only.test"]
    vmm("rm", small_sandbox)
    assert gateways_of(small_sandbox) == []


def test_a_narrowing_does_not_wait_for_the_guest(vmm):
    sandbox = vmm.text("create", *allow("wide.test"), "busybox")
    monitor = vmm.json("inspect", sandbox)["monitor_pid"]
    os.kill(monitor, signal.SIGSTOP)
    try:
        changes = []
        for name in "first.test", "second.test":
            changes.append(vmm.spawn("net", sandbox, *allow(name)))
            wait_until(
                lambda name=name: settings(vmm, sandbox)["allow"] == [name], "it is in force"
            )
    finally:
        os.kill(monitor, signal.SIGCONT)
    assert [change.communicate(timeout=PATIENCE) for change in changes] == [(b"", b"")] * 2


def test_only_references_are_kept(vmm, tmp_path):
    pem = tmp_path / "both.pem"
    pem.write_bytes(subprocess.check_output(["vmm-gateway", "authority"]))
    flags = "--secret", "KEY=env:SOURCE@api.test", "--ca", pem
    sandbox = vmm.text("create", *flags, "busybox", env={"SOURCE": VALUE})
    assert vmm.sh(sandbox, "echo $KEY") == "vmm-secret.KEY.placeholder"
    wait_until(lambda: gateways_of(sandbox), "the gateway runs")
    keeper = Path(f"/proc/{vmm.json('inspect', sandbox)['keeper_pid']}")
    assert VALUE.encode() not in (keeper / "environ").read_bytes()
    stored = (vmm.home / "sandboxes" / sandbox / "network").read_bytes()
    assert b"CERTIFICATE" in stored and b"PRIVATE" not in stored and VALUE.encode() not in stored
    assert (vmm.home / "authority.pem").stat().st_mode & 0o777 == 0o600
    reference = {"name": "KEY", "hosts": ["api.test"], "env": "SOURCE", "file": None}
    assert trail(vmm, sandbox, "start")[0]["network"]["secrets"] == [reference]

    vmm("pause", sandbox)
    assert gateways_of(sandbox) == []
    assert b"warning: --secret KEY" in vmm("resume", sandbox).stderr
    vmm("net", sandbox, "--clear")
    assert vmm.sh(sandbox, "echo ${KEY-unset}") == "unset"


def test_a_port_is_reset_when_nothing_listens_and_is_skipped_when_taken(vmm, small_sandbox):
    port = vmm.json("port", "--json", small_sandbox, 3000)["host_port"]
    address = "127.0.0.1", port
    with pytest.raises(ConnectionResetError), socket.create_connection(address, PATIENCE) as client:
        client.recv(1)
    assert [
        (event["action"], event.get("accepted")) for event in trail(vmm, small_sandbox, "port")
    ] == [
        ("publish", None),
        ("connection", False),
    ]
    assert "in use" in vmm.fails("port", small_sandbox, f"{port}:80")

    agent = Agent(vmm, small_sandbox)
    for request, code in (AGENT_DIAL, errno.ENOTSUP), (DIAL, errno.ECONNREFUSED):
        with agent.begin(request, port=3000) as stream, pytest.raises(OSError) as refusal:
            receive(stream)
        assert refusal.value.errno == code

    vmm("pause", small_sandbox)
    with socket.create_server(address):
        assert f"127.0.0.1:{port} is in use" in vmm("resume", small_sandbox).stderr.decode()
    vmm("port", "--remove", small_sandbox, port)
    assert vmm.json("port", "--json", small_sandbox) == []


def test_a_clients_reset_ends_both_directions_of_a_published_port(vmm, small_sandbox):
    server = "nc -ll -p 3000 -e sh -c 'echo open; sleep 1000'"
    vmm.sh(small_sandbox, f"{server} & until netstat -ltn | grep :3000; do sleep 0.1; done")
    port = vmm.json("port", "--json", small_sandbox, 3000)["host_port"]
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as client:
        assert client.recv(5) == b"open\n"
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: trail(vmm, small_sandbox, "port")[1:], "the connection has ended")
