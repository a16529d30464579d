"""
Runs as a program, in a lab: a Ray cluster of two nodes on loopback, each with a store and variables
of its own, and the Ray example on it. `ray_cluster.py PLAN` reads what test_ray.py wrote there.
"""

import inspect
import itertools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import wait_until

EXAMPLE = Path(__file__).resolve().parents[2] / "tools/python/examples/ray_rollouts.py"
PORT = 6379
SECONDS = 1800
SETTINGS = {
    # Or Ray finds its own address by a socket to a public resolver. `ray start` refuses a second
    # node with this setting, and ray.cluster_utils does not.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    "RAY_USAGE_STATS_ENABLED": 0,
    "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that they are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": 0,
    "RAY_enable_metrics_collection": 0,
    "RAY_enable_worker_prestart": 0,
    "RAY_prestart_worker_first_driver": 0,
    "RAY_memory_monitor_refresh_ms": 0,
    "RAY_task_events_report_interval_ms": 0,
    "RAY_raylet_report_resources_period_milliseconds": 2000,
    # One emulated CPU runs it all.
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": SECONDS,
    "RAY_agent_register_timeout_ms": SECONDS * 1000,
    "RAY_gcs_rpc_server_connect_timeout_s": SECONDS,
    "RAY_gcs_server_port_wait_time_s": SECONDS,
    "RAY_gcs_server_request_timeout_seconds": SECONDS,
    "RAY_health_check_failure_threshold": 1000,
    "RAY_raylet_start_wait_time_s": SECONDS,
    "RAY_worker_register_timeout_seconds": SECONDS,
}
# With a count of TPUs given, Ray does not ask a metadata server about them.
EVERY_NODE = {"resources": {"TPU": 0}, "include_log_monitor": False}
# For a port that it was not given, a node waits about 15 s, and its agents take that long to start.
AGENT_PORTS = "metrics_agent", "metrics_export", "dashboard_agent_listen", "runtime_env_agent"
NODES = {
    "head": {"gcs_server_port": PORT, "include_dashboard": False, "no_monitor": True},
    "other": {},
}


def environment(folder, name, own):
    home = folder / name
    home.mkdir()
    # Without this file, Ray asks three clouds' metadata servers where it is, even with its usage
    # statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    store = os.environ["VMM_HOME"] if name == "driver" else home / "store"
    variables = SETTINGS | own | {"HOME": home, "VMM_HOME": store, "RAY_TMPDIR": folder}
    variables |= {"PYTHONPATH": EXAMPLE.parents[1], "RAY_ADDRESS": f"127.0.0.1:{PORT}"}
    return os.environ | {key: str(value) for key, value in variables.items()}


def spare_raylets_their_wait():
    """A raylet waits for this port even if it was given. Its agent will write the same -1."""
    from ray._private import services

    start = services.start_raylet

    def start_raylet(*args, **options):
        given = inspect.signature(start).bind(*args, **options).arguments
        name = f"dashboard_agent_listen_port_{given['node_id']}"
        Path(given["session_dir"], name).write_text("-1")
        return start(*args, **options)

    services.start_raylet = start_raylet


def start_cluster(envs):
    """A node's processes inherit the variables that are set as it starts."""
    os.environ.update(envs["head"])
    from ray.cluster_utils import Cluster  # it reads the settings as it is imported

    spare_raylets_their_wait()
    cluster, numbers = Cluster(), itertools.count(PORT + 1)
    for name, options in NODES.items():
        os.environ.update(envs[name])
        ports = {f"{agent}_port": next(numbers) for agent in AGENT_PORTS}
        cluster.add_node(wait=False, **EVERY_NODE, **ports, **options)
    return cluster


def leftovers(envs):
    stores = [Path(env["VMM_HOME"]) for env in envs.values()]
    return [
        str(p)
        for store in stores
        for kind in ("sandboxes", "snapshots")
        for p in store.glob(f"{kind}/*")
    ]


def unrouted_packets():
    """Only loopback and QEMU's own subnet have a route, so each try at any other host counts."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    v6 = dict(map(str.split, Path("/proc/net/snmp6").read_text().splitlines()))
    return int(values[names.index("OutNoRoutes")]) + int(v6["Ip6OutNoRoutes"])


def main(plan):
    folder = Path(tempfile.mkdtemp())
    envs = {name: environment(folder, name, own) for name, own in plan["variables"].items()}
    before = unrouted_packets()
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["cp", "-rL", folder / "ray/session_latest/logs", "."])
        stack.callback(start_cluster(envs).shutdown)

        example = [sys.executable, EXAMPLE, plan["place"], "--image=busybox", "--rollouts=12"]
        with Path("trained").open("w") as output:
            subprocess.run([*example, "--rounds=3"], env=envs["driver"], stdout=output, check=True)
        Path("left").write_text("".join(f"{path}\n" for path in leftovers(envs)))

        endless = [*example, "--rounds=1000000"]
        with subprocess.Popen(endless, env=envs["driver"], stdout=subprocess.PIPE) as driver:
            assert any(line.startswith(b"round 1:") for line in driver.stdout)
            assert len(leftovers(envs)) >= len(NODES)
            driver.kill()
        wait_until(lambda: not leftovers(envs), "the killed driver's sandboxes are gone")
    Path("unrouted").write_text(f"{unrouted_packets() - before}\n")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
