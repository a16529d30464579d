"""E2B's own SDKs, unchanged, against real guests. Their scenarios are in tests/sdk."""

import subprocess

import pytest
from harness import repeats
from sdk_rig import LAB_PATIENCE, ROOT, sdk_path

pytestmark = pytest.mark.native

# Left to `make soak`: slow in the guest, and on the wire no different from what remains.
OMITTED = {"sync": repeats("figures git", ""), "async": repeats("figures git templates", "")}


def run_scenarios(server, command, **variables):
    """With none of the user's variables, which could name a proxy or E2B's own service."""
    done = subprocess.run(
        command,
        env=server.sdk_env | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3 * LAB_PATIENCE,
        check=False,
    )
    print(done.stdout)
    assert done.returncode == 0
    assert done.stdout.count("passed")


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_the_python_sdks(sdk_server, flavour):
    command = [sdk_path("python") / "bin/python", "-B", ROOT / "tests/sdk/scenarios.py"]
    run_scenarios(sdk_server, command, SDK_FLAVOUR=flavour, SDK_OMIT=OMITTED[flavour])


def test_the_javascript_sdks(sdk_server):
    folder = sdk_path("node")
    command = [folder / "bin/node", ROOT / "tests/sdk/scenarios.mjs"]
    run_scenarios(sdk_server, command, SDK_FOLDER=folder)
