"""A small MCP client, which shows tests the messages themselves."""

import itertools
import json
from subprocess import PIPE, Popen

from harness import PATIENCE
from processes import read_until

# One pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
PNG += "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


class Mcp:
    def __init__(self, vmm, *options):
        command = [*getattr(vmm, "prefix", ()), "vmm", "mcp", *options]
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, env=vmm.env)
        self.ids = itertools.count(1)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait(PATIENCE)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None, **rest):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **rest}
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self):
        if b"\n" not in self.unread:
            self.unread += read_until(self.process.stdout.fileno(), b"\n")
        line, self.unread = self.unread.split(b"\n", 1)
        return json.loads(line)

    def ask(self, method, **params):
        self.send(method, params, id=(number := next(self.ids)))
        reply = self.receive()
        assert (reply["jsonrpc"], reply["id"]) == ("2.0", number)
        return reply

    def content(self, tool, fails=False, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        assert result["isError"] == fails, result
        return result["content"]

    def __call__(self, tool, **arguments):
        return self.content(tool, **arguments)[0]["text"]

    def sh(self, command, **arguments):
        return self("run_command", command=command, **arguments).removesuffix("\n[exit status 0]")
