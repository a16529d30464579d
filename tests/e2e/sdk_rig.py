"""
`vmm serve` with real guests, for clients that run here at native speed. Where /dev/kvm cannot run
guests, it is in a lab of its own. By hand, this runs a command with the SDKs' variables set:

    PATH=build/bin:$PATH python3 tests/e2e/sdk_rig.py COMMAND...
"""

import contextlib
import http.client
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import GUESTS, PATIENCE, Vmm, repeats
from s3_rig import free_ports
from serve_rig import KEYS, ROOMY, Tenant, write_keys

ROOT = Path(__file__).resolve().parents[2]
MCP = ["vmm", "mcp", "busybox"]
MCP_RELAY = ["python3", "-I", "-S", str(ROOT / "tests/e2e/mcp_relay.py")]
# The lab is slow, wherever its client runs.
LAB_PATIENCE = 5 * PATIENCE


def sdk_path(language):
    """The folder with bin/python, or with bin/node and node_modules."""
    command = [ROOT / "tools/setup/sdk-path", language]
    return Path(subprocess.check_output(command, text=True).strip())


class SdkServer:
    """
    `sdk_env` is what the SDKs need. `alice` and `bob` are as in serve_rig.Server.
    `mcp_command` starts what behaves as `vmm mcp` on the same host.
    """

    mcp_command = ()

    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.alice, self.bob = (Tenant(self, key) for key in KEYS.values())
        self.sdk_env = {
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_DOMAIN": f"localhost:{port}",
            "E2B_API_KEY": KEYS["alice"],
        }

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=LAB_PATIENCE)


@contextlib.contextmanager
def sdk_server(*options):
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as name:
        port, relay_port = free_ports(2)
        folder, server = Path(name), SdkServer(port)
        store = Vmm(GUESTS.resolve() / "store")
        write_keys(folder / "keys")
        serve = ["vmm", "serve", "--keys", "keys", "--url", server.url, *ROOMY, *options]
        # Names for rules to name. Nothing looks one up, and the host's resolver is kept out of it.
        serve += ["--ceiling", "*.example.test", "--dns", f"127.0.0.1:{server.port}"]
        needs_lab = store("doctor", status=None).returncode != 0
        if needs_lab:
            script = shlex.join([*serve, "--listen", f"0.0.0.0:{server.port}"]) + " >url"
            mcp_port = str(relay_port)
            server.mcp_command = [*MCP_RELAY, "connect", mcp_port]
            relay = shlex.join([*MCP_RELAY, "listen", mcp_port, *MCP])
            script = f"{relay} && {script}"
            command = ["vmm", "lab", "--port", str(server.port), "--port", mcp_port]
            command += ["--timeout", str(repeats(3000, 30000)), "--", "sh", "-c", script]
        else:
            subprocess.run(["cp", "-a", store.home, folder / "store"], check=True)
            store = Vmm(folder / "store")
            server.mcp_command = ["env", f"VMM_HOME={store.home}", *MCP]
            script = shlex.join([*serve, "--listen", f"127.0.0.1:{server.port}"]) + " >url"
            command = ["sh", "-c", f"exec {script}"]
        (folder / "url").touch()
        process = subprocess.Popen(command, cwd=folder, env=store.env, stdin=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + LAB_PATIENCE
            while not (folder / "url").read_text():
                assert process.poll() is None, "the server did not start"
                assert time.monotonic() < deadline, "gave up waiting for the server"
                time.sleep(0.1)
            yield server
            assert process.poll() is None, "the server has ended"
        finally:
            process.terminate()
            process.wait()
            if not needs_lab:
                store("rm", "--all")


if __name__ == "__main__":
    with sdk_server() as started:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | started.sdk_env))
