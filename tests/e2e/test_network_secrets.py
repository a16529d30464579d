"""A secret reaches its own host over verified TLS, and is nowhere else."""

import contextlib
import gzip
import os
import secrets

from harness import SOAK
from mock_network import UNTRUSTED_HTTPS
from network_tools import GUEST_CA, Guest, allow, hello

PLACEHOLDER = "vmm-secret.TOKEN.placeholder"
CALL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
STATUS = f"{CALL} -o /dev/null -w %{{http_code}}"
EXPORT_HEADER_BYTES = 12


def tokens_seen(world):
    return [
        (request.headers["host"], request.headers["authorization"].removeprefix("Bearer "))
        for request in world.requests
    ]


def data_of(path):
    """The runs of a file between its holes, of which a disk's layer has gigabytes."""
    with path.open("rb") as file, contextlib.suppress(OSError):
        end = 0
        while True:
            start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


def test_only_its_host_gets_the_value_and_nothing_stored_holds_it(near, world):
    value = secrets.token_hex(16)
    older = {path.name for path in (near.home / "layers").iterdir()}
    flags = "--secret", "TOKEN@api.test", "--ca", world.ca, *allow("other.test", "api.test:80")
    guest = Guest.start(near, *flags, env={"TOKEN": value})
    output = guest.run(f"""set -e; echo $TOKEN
        {CALL} -d $TOKEN https://api.test/a https://api.test/b
        {CALL} --cacert {GUEST_CA} https://other.test""")
    assert output.splitlines() == [PLACEHOLDER, *map(hello, ["api.test", "api.test", "other.test"])]
    assert tokens_seen(world) == [("api.test", value)] * 2 + [("other.test", PLACEHOLDER)]
    assert world.requests[0].body == PLACEHOLDER.encode()
    assert guest.event("connection", host="api.test", port=443)["secrets_used"] == 2

    world.reset()
    guest.run(f"{CALL} http://api.test; {CALL} -H 'Host: other.test' https://api.test; true")
    assert value not in repr(world.requests)

    near("snapshot", guest.id, "used")
    shown = [near(*words, guest.id).stdout for words in (["inspect"], ["logs"], ["audit"], ["net"])]
    if SOAK:  # an export is the layers again, and the whole image, which takes the lab a minute
        exported = near("snapshot", "export", "used").stdout
        shown.append(gzip.decompress(exported[EXPORT_HEADER_BYTES:]))
    near("pause", guest.id)
    # Layers are not compressed.
    files = [path for path in near.home.rglob("*") if path.is_file() and path.name not in older]
    stored = [part for path in files for part in data_of(path)]
    assert any(PLACEHOLDER.encode() in part for part in stored)
    assert not any(value.encode() in part for part in stored + shown)


def test_a_value_is_rotated_live_and_found_again_at_each_wake_up(near, world, tmp_path):
    flags = "--secret", "TOKEN@api.test", "--ca", world.ca
    assert "TOKEN" in near.fails("create", *flags, "probe")
    guest = Guest.start(near, *flags, env={"TOKEN": "first"})
    request = f"{STATUS} https://api.test"
    assert guest.run(request) == "200"
    guest.net("--secret", "TOKEN@api.test", env={"TOKEN": "rotated"})
    assert guest.run(request) == "200"

    near("pause", guest.id)
    assert b"TOKEN" in near("resume", guest.id).stderr
    assert guest.run(request) == "502"
    assert "TOKEN" in guest.stderr

    source = tmp_path / "token"
    source.write_text("from-a-file\n")
    guest.net("--secret", f"TOKEN=file:{source}@api.test")
    assert guest.run(request) == "200"
    source.write_text("for-the-fork\r\n")
    assert guest.fork().run(request) == "200"
    assert [token for _, token in tokens_seen(world)] == [
        "first",
        "rotated",
        "from-a-file",
        "for-the-fork",
    ]


def test_a_server_that_cannot_be_verified_gets_no_request(near, world):
    env = {"TOKEN": "precious"}
    guest = Guest.start(near, "--secret", "TOKEN@api.test", env=env)
    assert guest.run(f"{STATUS} https://api.test; true") != "200"
    assert "certificate" in guest.event("connection", verdict="failed")["reason"]

    guest.net("--ca", world.ca, "--secret", f"TOKEN@api.test:{UNTRUSTED_HTTPS}", env=env)
    assert guest.run(f"{STATUS} -k https://api.test:{UNTRUSTED_HTTPS}; true") != "200"
    assert "certificate" in guest.stderr
    assert len(world.visits) == 2 and world.requests == []
