"""The command line explains itself."""

import re

import pytest
from harness import Vmm

pytestmark = pytest.mark.native


@pytest.fixture
def cli(tmp_path):
    return Vmm(tmp_path / "store")


def test_every_command_has_help_with_an_example(cli):
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", cli.text("--help"), re.MULTILINE)
    assert {"doctor", "run", "boot", "lab", "image import"} <= set(commands)
    for command in commands:
        text = cli.text(*command.split(), "--help")
        _, example = re.split(r"^examples?:", text, maxsplit=1, flags=re.I | re.M)
        assert f"vmm {command}" in example
    assert not cli.home.exists()


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ("frobnicate", "frobnicate"),
        ("run --frobnicate python -- true", "--frobnicate"),
        ("run --mem lots python -- true", "lots"),
        ("exec box", "usage: vmm exec"),
        ("exec absent -- true", "absent"),
        ("logs absent", "absent"),
        ("rm absent", "absent"),
    ],
)
def test_a_mistake_is_named_in_one_line(cli, arguments, culprit):
    assert culprit in cli.fails(*arguments.split())
