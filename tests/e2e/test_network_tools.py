"""Everyday programs, with no proxy settings, against an allowed mirror and another."""

import json

import pytest
from harness import repeats
from mock_mirrors import debian_archive, git_repository, python_index
from mock_namespaces import FIRST_V4, FIRST_V6, SECOND_V4
from network_tools import GUEST_CA, Guest, allow, hint

# Retries are off, so that a program ends as soon as it is refused.
SCRIPTS = {
    "curl": f"curl -fsS --cacert {GUEST_CA} https://$MIRROR/greeting",
    "git": f"""GIT_SSL_CAINFO={GUEST_CA} git clone -q https://$MIRROR/repo.git $MIRROR
        cat $MIRROR/greeting""",
    "pip": f"""pip install -q --retries 0 --disable-pip-version-check --cert {GUEST_CA} \\
            --index-url https://$MIRROR/simple --target $MIRROR greeter
        cut -c 3- $MIRROR/greeter.py""",
    "apt": """echo "deb [trusted=yes] http://$MIRROR/debian/ /" >/etc/apt/sources.list
        apt-get -qq -o Acquire::Retries=0 --error-on=any update
        apt-get -qq -o Dpkg::Use-Pty=0 install greeter >&2
        cat /greeting""",
}


@pytest.mark.parametrize("program", repeats([name for name in SCRIPTS if name != "pip"], SCRIPTS))
def test_a_program_reaches_only_the_allowed_mirror(near, world, program):
    world.files = {"/greeting": b"from curl"} | git_repository() | python_index() | debian_archive()
    guest = Guest.start(near, *allow("allowed.test"))
    script = f"set -e; {SCRIPTS[program]}"

    with world.sniffing() as destinations:
        assert guest.run(f"({script}); test $? != 0", "-e", "MIRROR=other.test") == ""
    assert hint("other.test") in guest.stderr
    assert destinations == []

    assert guest.run(script, "-e", "MIRROR=allowed.test") == f"from {program}"
    assert {request.address for request in world.requests} <= {FIRST_V4, FIRST_V6}
    assert world.zone.names_asked() == {"allowed.test"}


def test_a_redirect_to_an_unlisted_host_is_refused_and_named(near, world):
    guest = Guest.start(near, *allow("allowed.test"))
    script = f"""curl -sL http://allowed.test/redirect?http://other.test/; echo $?
        curl -sL http://allowed.test/redirect?http://{SECOND_V4}:8080/; echo $?"""
    result = json.loads(guest.run(script, "--json"))
    cannot_resolve, cannot_connect = "6", "7"
    assert result["stdout"].split() == [cannot_resolve, cannot_connect]
    assert [(entry["host"], entry["port"], entry["allow"]) for entry in result["denied"]] == [
        ("other.test", None, "other.test"),
        (SECOND_V4, 8080, f"{SECOND_V4}:8080"),
    ]
    assert len(world.requests) == 2

    guest.net("--add", *allow(*(entry["allow"] for entry in result["denied"])))
    assert guest.run(script).count("hello from") == 2
    assert guest.stderr == ""
