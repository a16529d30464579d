"""The warm template. test_interpreter.py has all that needs no guest."""

import json

import pytest
from harness import wait_until

DRAW = "print(random.random(), numpy.random.random())"


@pytest.fixture
def warm(vmm, warm_image):
    return vmm.text("create", warm_image)


def py(vmm, sandbox, code, *flags, **options):
    return vmm.text("exec", *flags, sandbox, "--", "py", code, **options)


def test_the_template_is_warm_and_unused(vmm, warm_image):
    code = "import sys; 'numpy' in sys.modules, 'value' in dir()"
    lines = vmm.text("run", warm_image, "--", "py", "--json", code).splitlines()
    count, result = map(json.loads, lines)
    assert (count["execution_count"], result["text"]) == (1, "(True, False)")


def test_clones_differ_unless_the_code_gave_a_seed(vmm, warm):
    py(vmm, warm, "import numpy, random")
    child = vmm.text("fork", warm)
    ours, theirs = (py(vmm, each, DRAW).split() for each in (warm, child))
    assert len({*ours, *theirs}) == 4

    py(vmm, warm, "random.seed(1); numpy.random.seed(1)")
    vmm("snapshot", warm, "seeded")
    first = py(vmm, warm, DRAW)
    vmm("rollback", warm, "seeded")
    assert py(vmm, warm, DRAW) == first


def test_a_call_survives_fork_rollback_and_pause(vmm, warm):
    waits = (
        "import os, time; x = 1; open('begun', 'w').close()\n"
        "while not os.path.exists('go'): time.sleep(0.1)\n"
        "x += 1"
    )
    vmm("exec", "--detach", warm, "--", "py", waits)
    wait_until(lambda: vmm.sh(warm, "ls") == "begun", "the code runs")
    vmm("snapshot", warm, "midway")
    child = vmm.text("fork", warm)
    assert vmm.sh(warm, "touch go; py 'x *= 10; x'") == "20"
    vmm("rollback", warm, "midway")
    vmm("pause", warm)
    for each in warm, child:
        assert vmm.sh(each, "touch go; py x") == "2"


def test_scopes_users_and_limits(vmm, warm):
    assert py(vmm, warm, "import os; x = 1; os.environ['A']", "--env", "A=new") == "'new'"
    for flags in ["--no-net"], ["--writable", "/tmp"]:
        refused = vmm("exec", *flags, warm, "--", "py", "x = 2", status=125)
        assert b"--no-net or --writable" in refused.stderr
    assert py(vmm, warm, "import os; os.getuid(), 'x' in dir()", "--user", "65534") == (
        "(65534, False)"
    )
    py(vmm, warm, "while True: pass", "--timeout", "1s", status=124)
    assert py(vmm, warm, "x") == "1"


@pytest.mark.soak
def test_running_out_of_memory_ends_only_the_context(vmm, warm):
    greedy = "held = []\nwhile True: held.append(b'x' * 2**24)"
    assert b"out of memory" in vmm("exec", warm, "--", "py", greedy, status=137).stderr
    assert py(vmm, warm, "import sys; 'numpy' in sys.modules") == "True"


@pytest.mark.soak
def test_a_build_adds_it_to_an_image_without_numpy(vmm):
    vmm("image", "build", "plain-interpreter", "--from", "python", "--interpreter")
    try:
        assert vmm.text("run", "--read-only", "plain-interpreter", "--", "py", "6 * 7") == "42"
    finally:
        vmm("rm", "--all")
        vmm("image", "rm", "plain-interpreter")
