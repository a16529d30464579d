"""
Carries stdio to `vmm mcp` in a lab, where the official client would take minutes to import.

    mcp_relay.py listen PORT COMMAND...    in the lab: goes on in the background, and runs the
                                           command for each connection
    mcp_relay.py connect PORT              outside: stands in for it
"""

import os
import select
import socket
import subprocess
import sys


def listen(port, command):
    with socket.create_server(("0.0.0.0", port)) as listener:
        if os.fork():
            return
        while True:
            with listener.accept()[0] as client:
                subprocess.run(command, stdin=client, stdout=client, check=True)


def connect(port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        peer = {0: server.fileno(), server.fileno(): 1}
        while True:
            for source in select.select(peer, [], [])[0]:
                if not (data := os.read(source, 65536)):
                    return
                while data:
                    data = data[os.write(peer[source], data) :]


if sys.argv[1] == "listen":
    listen(int(sys.argv[2]), sys.argv[3:])
else:
    connect(int(sys.argv[2]))
