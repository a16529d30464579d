"""The benchmark's probe guest, as a guest."""

import contextlib

import pytest
from agent_client import HELLO, OK, Agent, decode, receive
from harness import KERNELS

pytestmark = pytest.mark.x86_64

PROBE = ["--kernel", KERNELS / "probe", "--mem", "64M"]
# Over half of the streams that it has room for.
STREAMS = 20


def greet_many(agent, stack):
    for _ in range(STREAMS):
        kind, payload = receive(stack.enter_context(agent.begin(HELLO)))
        assert (kind, "revision" in decode(payload)) == (OK, True)


def test_the_probe_is_restored_rolled_back_and_forked_like_any_guest(own_store):
    vmm = own_store

    def count(sandbox, pages=1):
        return int(vmm.text("exec", sandbox, "--", "dirty", pages))

    sandbox = vmm.text("create", *PROBE, "static")
    start = count(sandbox)
    vmm("exec", sandbox, "--", "true")
    # `true` adds one to each of the first 300 pages, and to no other.
    assert count(sandbox, 302) == (start + 2) + 299 * (start + 1) + 2
    assert int(vmm.text("run", *PROBE, "static", "--", "dirty", 1)) == start

    with contextlib.ExitStack() as stack:
        greet_many(Agent(vmm, sandbox), stack)
        vmm("snapshot", sandbox, "before")
        assert count(sandbox) == start + 3
        vmm("rollback", sandbox, "before")
        greet_many(Agent(vmm, sandbox), stack)
    assert count(sandbox) == start + 3
    child = vmm.text("fork", sandbox)
    assert count(child) == count(sandbox) == start + 4

    for refused in ["ls"], ["dirty", "1000000"], ["dirty", "1x"]:
        assert b"dirty PAGES" in vmm("exec", child, "--", *refused, status=127).stderr
    assert "cannot read" in vmm.fails("exec", child, "--", "true", "x" * 10000)
    vmm("exec", child, "--", "true", "x" * 3000)
