"""
Runs programs on one host of fleet_rig, for tests that are outside it.

    fleet_steward.py ADDRESS PORT

Each connection sends a line of JSON with the token from the file `token`, and gets one back.
"""

import json
import os
import socketserver
import subprocess
import sys
from pathlib import Path

TOKEN = Path("token").read_text()
servers = []


def run(argv, env):
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, input=b"", check=False)
    return done.returncode, done.stdout.decode("latin-1"), done.stderr.decode("latin-1")


def start(argv, env):
    """Gives the first line that it prints."""
    with Path("stderr").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
        servers.append(subprocess.Popen(argv, env=os.environ | env, text=True, **streams))
    with servers[-1].stdout as output:
        return output.readline().strip()


CALLS = {
    "run": run,
    "start": start,
    "signal": lambda number: servers[-1].send_signal(number),
    "pid": lambda: servers[-1].pid,
    "poll": lambda: servers[-1].poll(),
    "wait": lambda: servers[-1].wait(),
}


class Call(socketserver.StreamRequestHandler):
    def handle(self):
        token, name, *arguments = json.loads(self.rfile.readline())
        if token == TOKEN:
            self.wfile.write(json.dumps(CALLS[name](*arguments)).encode() + b"\n")


with socketserver.ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Call) as steward:
    Path("ready").touch()
    steward.serve_forever()
