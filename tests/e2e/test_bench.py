"""The benchmark's report. Its figures are not judged here."""

import json
import signal

import pytest
from harness import PATIENCE, Vmm, wait_until
from processes import is_alive, processes_of

SCENARIOS = ["restore", "checkpoint", "rollback", "fork", "resume"]


@pytest.fixture
def vmm(vmm):
    """A template that the benchmark boots goes with its store, so boot one that stays."""
    vmm("run", "busybox", "--", "true")
    return vmm


def test_every_scenario_is_measured_and_cleaned_up_after(vmm):
    report = vmm.json("bench", "--image", "busybox", "--runs", "2", "--json")
    assert [result["scenario"] for result in report["results"]] == SCENARIOS
    assert all(0 < result["p50"] <= result["p99"] for result in report["results"])
    assert report["results"][1]["sealed_bytes"] >= 1 << 20
    assert vmm.json("ls", "--json") == vmm.json("snapshot", "ls", "--json") == []


def test_the_phases_of_a_restore_add_up_to_it(vmm):
    report = vmm.json(
        "bench", "restore", "--image", "busybox", "-n", "1", "--depth", "0,2", "--json"
    )
    assert [result["depth"] for result in report["results"]] == [0, 2]
    for result in report["results"]:
        steps = [phase["p50"] for phase in result["phases"] if "afterwards" not in phase["name"]]
        assert abs(sum(steps) - result["p50"]) < result["p50"] / 100


def test_a_run_that_fails_is_not_reported_as_a_figure(vmm):
    done = vmm("bench", "restore", "--image", "busybox", "-n", "1", "--", "false", status=125)
    assert not done.stdout
    assert b"status 1" in done.stderr
    assert "nonsense" in vmm.fails("bench", "nonsense")


@pytest.mark.soak
def test_the_network_is_measured_through_the_gateway(vmm):
    vmm("run", "python", "--", "true")
    (result,) = vmm.json("bench", "net", "--size", "1M", "-n", "1", "--json")["results"]
    assert (result["name"], result["transfer_bytes"]) == ("download", 1 << 20)
    assert len(result["phases"]) == 6
    assert all(series["p50"] > 0 for series in (result, *result["phases"]))
    assert vmm.json("ls", "--json") == []


@pytest.mark.soak
def test_each_kind_of_figure_has_its_unit(vmm, tmp_path):
    scenarios = "pool exec crowd first-checkpoint live disk vsock"
    options = "--image busybox -n 1 --at-once 2 --live 3 --size 1M --workload true,python --json"
    saved = tmp_path / "report.json"
    report = vmm.json("bench", *scenarios.split(), *options.split(), "--output", saved)
    assert json.loads(saved.read_text()) == report
    assert [(result["scenario"], result["unit"]) for result in report["results"]] == [
        *((name, "ms") for name in scenarios.split()[:4]),
        *(("live", unit) for unit in ("MiB", "% of a CPU", "ms")),
        *[("disk", "ns/byte")] * 4,
        *[("vsock", "ns/byte")] * 2,
    ]
    assert all(result["p50"] > 0 for result in report["results"] if result["variant"] != "idle")
    assert report["results"][2]["samples"] == 2
    (skipped,) = report["skipped"]
    assert (skipped["workload"], skipped["reason"]) == ("python", "image busybox has no python3")


def test_an_interrupt_leaves_nothing_behind_and_spares_the_users_sandbox(vmm, small_sandbox):
    bench = vmm.spawn("bench", "exec", "--image", "busybox", "-n", "10000")
    (socket,) = wait_until(
        lambda: list(vmm.home.glob("bench.*/store/sandboxes/*/socket")), "it has a sandbox"
    )
    started = processes_of(Vmm(socket.parents[2]))
    assert started
    assert [sandbox["id"] for sandbox in vmm.json("ls", "--json")] == [small_sandbox]
    bench.send_signal(signal.SIGINT)
    assert bench.communicate(timeout=PATIENCE) == (b"", b"")
    assert bench.returncode == -signal.SIGINT
    assert not list(vmm.home.glob("bench.*"))
    assert not any(map(is_alive, started))
    assert vmm.sh(small_sandbox, "echo alive") == "alive"
