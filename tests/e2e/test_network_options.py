"""Mistakes in the network's options are refused in one line, before anything starts."""

import pytest
from harness import Vmm

pytestmark = pytest.mark.native

VALUE = "hunter2-value"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
KEY = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
RULES = "# mirrors\n\n  PyPI.org.  \n*.example.com:443 # docs\n\t10.0.0.0/8\n"


@pytest.fixture
def cli(tmp_path):
    return Vmm(tmp_path / "store")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def refusal(cli, *flags, **options):
    return cli.fails("create", *flags, "absent", **options)


def is_accepted(cli, *flags):
    """Options are read before the sandbox is looked for."""
    return "there is no sandbox absent" in cli.fails("net", *flags, "absent")


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ("create --allow https://example.com/x absent", "https://example.com/x"),
        ("run --deny 10.0.0.1/8 absent -- true", "10.0.0.1/8"),
        ("create --allow-file /absent/list absent", "/absent/list"),
        ("create --allow-file /dev/zero absent", "at most 1"),
        ("create --dns example.com absent", "--dns"),
        ("create --ask no-such-approver absent", "no-such-approver"),
        ("create --ask /etc/passwd absent", "--ask"),
        ("create --ask /tmp absent", "--ask"),
        ("create --tap absent0 --allow public absent", "--tap"),
        ("create --tap absent0 absent", "absent0"),
        ("create --net-rate 1K absent", "--net-rate"),
        ("create --secret UNSET_VARIABLE@api.test absent", "UNSET_VARIABLE"),
        ("create --secret KEY=file:/absent/key@api.test absent", "/absent/key"),
        ("create --secret KEY@203.0.113.5 absent", "203.0.113.5"),
        ("create --secret KEY@ absent", "--secret"),
        ("create --secret KEY@a.test --secret KEY@b.test absent", "twice"),
        ("net --add absent", "--add"),
        ("net absent", "absent"),
        ("port absent 0", "'0'"),
        ("port absent 70000:80", "70000"),
        ("port absent 0.0.0.0:80:80", "127.0.0.1"),
        ("port --remove absent", "--remove"),
    ],
)
def test_a_mistake_is_named(cli, arguments, culprit):
    assert culprit in cli.fails(*arguments.split())
    assert not any(path.is_file() for path in cli.home.rglob("*"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_an_allow_file_reads_as_it_was_saved(cli, file, encoding, ending):
    def save(text):
        mark = "\ufeff" if encoding == "utf-16-be" else ""
        file.write_bytes((mark + text).replace("\n", ending).encode(encoding))

    save(RULES)
    assert is_accepted(cli, "--allow-file", file)
    save(RULES + "example.com:0")
    line = refusal(cli, "--allow-file", file)
    assert f"{file}, line 6" in line and "example.com:0" in line


def test_an_allow_file_that_is_not_text_or_too_long_is_refused(cli, file):
    file.write_bytes(RULES.encode("utf-16-le"))
    assert "UTF-16" in refusal(cli, "--allow-file", file)
    file.write_text("".join(f"host{number}.test\n" for number in range(5000)))
    assert "line 4097" in refusal(cli, "--allow-file", file)


@pytest.mark.parametrize(
    "spec",
    [f"KEY={VALUE}@api.test", f"KEY={VALUE}", f"{VALUE}@api.test", f"KEY=env:{VALUE}@a.test"],
)
def test_a_value_on_the_command_line_is_refused_and_not_repeated(cli, spec):
    line = refusal(cli, "--secret", spec)
    assert "--secret" in line and VALUE not in line


@pytest.mark.parametrize(
    ("value", "cause"),
    [(" \r\n", "empty"), (f"{VALUE}\nmore", "control character"), (VALUE * 2000, "at most")],
    ids=["empty", "two-lines", "long"],
)
def test_a_value_that_no_header_can_carry_is_refused_and_not_repeated(cli, file, value, cause):
    file.write_text(value)
    for spec in "KEY@api.test", f"KEY=file:{file}@api.test":
        line = refusal(cli, "--secret", spec, env={"KEY": value})
        assert cause in line.replace(str(file), "") and "KEY" in line and VALUE not in line


def test_a_ca_file_needs_a_whole_certificate(cli, file):
    for text, cause in (
        (KEY, "no PEM"),
        (CERTIFICATE[:33], "cut short"),
        (CERTIFICATE[:33] + KEY, "line 3"),
    ):
        file.write_text(text)
        line = refusal(cli, "--ca", file)
        assert cause in line and str(file) in line
    file.write_bytes((KEY + CERTIFICATE).replace("\n", "\r\n").encode("utf-8-sig"))
    assert is_accepted(cli, "--ca", file)
