"""Joining, judging and drawing saved reports of the benchmark."""

import json
from xml.etree import ElementTree

import pytest
from harness import Vmm

pytestmark = pytest.mark.native


@pytest.fixture
def cli(tmp_path):
    return Vmm(tmp_path / "store")


@pytest.fixture
def save(tmp_path):
    """Writes a report with only the members that the first version had, and gives its options."""

    def write(*results, unit="M instructions", memory="512M"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        report = {
            "host": {"unit": unit, "emulated": True},
            **{"image": "python", "memory": memory, "cpus": "1", "runs": 1},
            "results": [{"name": "launch to exit", "p99": 99, **result} for result in results],
        }
        path.write_text(json.dumps(report, indent=1), encoding="utf-8-sig", newline="\r\n")
        return "--from", path

    return write


def test_a_later_report_replaces_its_like_and_targets_span_reports(cli, save):
    qemu = {"scenario": "qemu", "subject": "qemu", "name": "launch to first result", "p50": 80}
    first = save({"scenario": "restore", "p50": 20}, qemu)
    report = cli.json("bench", *first, *save({"scenario": "restore", "p50": 9}), "--json")
    assert [result["p50"] for result in report["results"]] == [9, 80]
    assert [(target["limit"], target["met"]) for target in report["targets"]] == [
        (10, True),
        (10, False),
    ]
    assert "missed  vmm run: 20 M instructions (under 10)" in cli.text("bench", *first)


@pytest.mark.parametrize("setting", [{"unit": "ms"}, {"memory": "1G"}])
def test_no_target_is_judged_on_emulated_times_or_another_machine(cli, save, setting):
    report = cli.json("bench", *save({"scenario": "restore", "p50": 1}, **setting), "--json")
    assert report["targets"] == []


def test_counts_are_judged_after_a_report_of_times(cli, save):
    times = save({"scenario": "probe", "p50": 5}, unit="ms")
    report = cli.json("bench", *times, *save({"scenario": "restore", "p50": 9}), "--json")
    assert [target["name"] for target in report["targets"]] == ["vmm run"]


def test_text_stays_text(cli, save, tmp_path):
    saved = save({"scenario": "</text><a>&\x1b\uffff", "p50": 0})
    assert "\x1b" not in cli.text("bench", *saved, "--svg", tmp_path / "chart.svg")
    assert "</text><a>&\\x1b" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


@pytest.mark.parametrize("content", ["", "[]", '{"host": {"unit": "ms"}, "results": [1]}'])
def test_a_file_that_is_no_report_is_named(cli, tmp_path, content):
    (tmp_path / "wrong").write_text(content)
    assert "wrong is not" in cli.fails("bench", "--from", tmp_path / "wrong")
