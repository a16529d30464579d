"""The benchmark's report. Its figures are not judged here."""

SCENARIOS = ["restore", "checkpoint", "rollback", "fork", "resume"]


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


def test_the_network_is_measured_through_the_gateway(vmm):
    (result,) = vmm.json("bench", "net", "--size", "1M", "-n", "1", "--json")["results"]
    assert (result["name"], result["transfer_bytes"]) == ("download", 1 << 20)
    assert len(result["phases"]) == 6
    assert all(series["p50"] > 0 for series in (result, *result["phases"]))
    assert vmm.json("ls", "--json") == []
