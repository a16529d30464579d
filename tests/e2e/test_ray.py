"""The Ray example under a real Ray, with real guests and a real S3 server; see ray_cluster.py."""

import json
import os
import re
import shlex
import subprocess

import pytest
from harness import GUESTS
from s3_rig import ROOT

pytestmark = [pytest.mark.native, pytest.mark.soak]


def test_rollouts_on_two_nodes_learn_the_combination(in_lab, bucket, tmp_path):
    # A way to the bucket for each shows whose variables each used.
    relays = {name: bucket.new_relay() for name in ("driver", "head", "other")}
    variables = {name: bucket.env_for(relay.lab_endpoint) for name, relay in relays.items()}
    (tmp_path / "plan").write_text(json.dumps({"place": bucket.url, "variables": variables}))
    ray = subprocess.check_output([ROOT / "tools/setup/ray-path"], text=True).strip()
    script = shlex.join([f"{ray}/bin/python", str(ROOT / "tests/e2e/ray_cluster.py"), "plan"])
    ways = [word for relay in relays.values() for word in ("--reach", str(relay.port))]
    store = {**os.environ, "VMM_HOME": str(GUESTS.resolve() / "store")}
    lines_of = in_lab(tmp_path, f"TMPDIR=/scratch {script}", *ways, env=store)

    pushed, *rounds, _, earned = lines_of("trained")
    assert len(rounds) == 3 and all(": 6 + 6 rollouts" in line for line in rounds)
    # The combination was only in the memory of a process in the driver's sandbox.
    assert earned == "its reward on each host: 3 3"
    assert lines_of("left") == [] and lines_of("unrouted") == ["0"]
    assert bucket.get(pushed.removeprefix(f"pushed {bucket.url}/")) is None
    for name, relay in relays.items():
        verbs = {line.split()[0] for line in relay.requests if re.search(r"/chunks/\w", line)}
        assert ("PUT" in verbs, "GET" in verbs) == (name == "driver", name != "driver"), name
