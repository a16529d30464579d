"""
A pytest plugin for tests/run. Workers share the tests through the folder $VMM_TEST_LEDGER: each
takes the next one that nobody has claimed, and writes its outcome there.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest

LEDGER = Path(os.environ["VMM_TEST_LEDGER"])
COSTLY_FIXTURES = ("warm_image",)

own_groups = set()


def record(test, outcome, seconds=0.0):
    with (LEDGER / f"{os.environ['VMM_TEST_WORKER']}.jsonl").open("a") as out:
        print(json.dumps([test, outcome, seconds]), file=out)


def group_of(item):
    """Tests that use one of the costly fixtures all go to the same worker."""
    return next((name for name in COSTLY_FIXTURES if name in item.fixturenames), item.nodeid)


def claim(item):
    group = group_of(item)
    try:
        (LEDGER / hashlib.sha256(group.encode()).hexdigest()).mkdir()
        own_groups.add(group)
    except FileExistsError:
        if group not in own_groups:
            return False
    # Stands if the worker dies.
    record(item.nodeid, "unfinished")
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if session.testsfailed:
        raise session.Interrupted("a module failed to load")
    # Groups first, or the other workers would be left waiting for them.
    items = sorted(session.items, key=lambda item: group_of(item) == item.nodeid)
    # One ahead, because pytest keeps the fixtures that the next test needs.
    claimed = filter(claim, items)
    item = next(claimed, None)
    while item:
        following = next(claimed, None)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        item = following
    return True


reports = []


def pytest_runtest_logreport(report):
    reports.append(report)
    if report.failed:
        # pytest explains failures only at its end, which a stopped worker never reaches.
        with (LEDGER.parents[1] / "failures.log").open("a") as out:
            print(f"==== {LEDGER.name}: {report.nodeid}", report.longreprtext, sep="\n", file=out)
    if report.when == "teardown":
        outcomes = {phase.outcome for phase in reports}
        worst = next(name for name in ("failed", "skipped", "passed") if name in outcomes)
        record(report.nodeid, worst, sum(phase.duration for phase in reports))
        reports.clear()
