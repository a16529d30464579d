"""E2B's own SDKs, unchanged, against real guests. Their scenarios are in tests/sdk."""

import subprocess

import pytest
from harness import repeats
from sdk_rig import LAB_PATIENCE, ROOT, sdk_path

pytestmark = pytest.mark.native

# For these slow ones, the async SDK sends just what the sync one does.
LEFT_TO_SYNC = repeats("templates figures git", "")


def run_scenarios(server, command, **variables):
    """With none of the user's variables, which could name a proxy or E2B's own service."""
    done = subprocess.run(
        command,
        env=server.env | variables,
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
    run_scenarios(
        sdk_server, command, SDK_FLAVOUR=flavour, SDK_OMIT=LEFT_TO_SYNC * (flavour == "async")
    )


def test_the_javascript_sdks(sdk_server):
    folder = sdk_path("node")
    command = [folder / "bin/node", ROOT / "tests/sdk/scenarios.mjs"]
    run_scenarios(sdk_server, command, SDK_FOLDER=folder)
