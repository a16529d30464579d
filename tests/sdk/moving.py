"""
E2B's Python SDK moves a sandbox between the two servers that the arguments name, which must be on
loopback. $E2B_API_KEY has the key.
"""

import sys

from e2b import Sandbox, SandboxState

FIRST, SECOND = (
    {"api_url": url, "sandbox_url": url, "request_timeout": 1500} for url in sys.argv[1:]
)
assert all(url.startswith("http://127.0.0.1:") for url in sys.argv[1:])

# Its sum, and the name that it gives itself, are only in its memory.
ADDER = """
import os, sys
name, total = os.urandom(8).hex(), 0
for line in sys.stdin:
    total += int(line)
    with open("sums", "w") as out:
        print(name, total, file=out)
"""


def add(sandbox, pid, number):
    sandbox.commands.send_stdin(pid, f"{number}\n")
    name, total = sandbox.commands.run("cat sums", timeout=0).stdout.split()
    return name, int(total)


sandbox = Sandbox.create("python", timeout=3000, **FIRST)
sandbox.files.write("adder.py", ADDER)
sandbox.commands.run("mkfifo sums", timeout=0)
adder = sandbox.commands.run("exec python3 -S adder.py", background=True, stdin=True, timeout=0)
name, total = add(sandbox, adder.pid, 40)
assert total == 40
adder.disconnect()

sandbox.pause()
(listed,) = Sandbox.list(**SECOND).next_items()
assert (listed.sandbox_id, listed.state) == (sandbox.sandbox_id, SandboxState.PAUSED)

moved = Sandbox.connect(sandbox.sandbox_id, timeout=3000, **SECOND)
assert add(moved, adder.pid, 2) == (name, 42)
# The first server now passes its calls on.
assert add(sandbox, adder.pid, 8) == (name, 50)
assert sandbox.get_info().state == SandboxState.RUNNING
print(sandbox.sandbox_id)
