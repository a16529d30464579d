"""The command line of `vmm serve`, and its keys file."""

import re
import shlex
import signal

import pytest
from harness import Vmm, wait_until
from serve_rig import KEYS, Server, Tenant

pytestmark = pytest.mark.native

KEY = KEYS["bob"]


@pytest.fixture
def empty(tmp_path):
    return Vmm(tmp_path / "store")


def printed_env(vmm, *options):
    words = shlex.split(vmm.text("serve", "--print-env", *options))
    assert set(words[::2]) == {"export"}
    return dict(word.split("=", 1) for word in words[1::2])


def status_with(server, key):
    return Tenant(server, key).request("GET", "/v2/sandboxes").status


def test_print_env_works_before_the_first_start(empty):
    env = printed_env(empty)
    assert env == {
        "E2B_API_URL": "http://127.0.0.1:8790",
        "E2B_SANDBOX_URL": "http://127.0.0.1:8790",
        "E2B_DOMAIN": "localhost:8790",
        "E2B_API_KEY": env["E2B_API_KEY"],
    }
    assert re.fullmatch("e2b_[0-9a-f]{40}", env["E2B_API_KEY"])
    assert printed_env(empty) == env
    assert (empty.home / "serve/keys").stat().st_mode & 0o777 == 0o600
    assert printed_env(empty, "--listen", "[::1]:99")["E2B_API_URL"] == "http://[::1]:99"
    assert "--add-key carol" in empty.fails("serve", "--print-env", "--key-name", "carol")


def test_print_env_finds_the_running_server_and_a_second_is_refused(empty):
    with Server(empty) as server:
        env = printed_env(empty, "--key-name", "bob")
        assert (env["E2B_API_URL"], env["E2B_API_KEY"]) == (server.url, KEY)
        assert "another vmm serve" in empty.fails("serve", "--listen", "127.0.0.1:0")
        other = Vmm(empty.home.parent / "other")
        assert "in use" in other.fails("serve", "--listen", f"127.0.0.1:{server.port}")
        assert printed_env(empty, "--key-name", "bob") == env
        assert server.stop() == 0
        server.start()


def test_bad_options_stop_the_start(empty):
    for options, reason in [
        (("--listen", "8790"), "--listen needs"),
        (("--max-running", "many"), "--max-running needs"),
        (("--url", "ftp://a'b"), "--url is like"),
        (("--template", "base"), "ALIAS=FROM"),
        (("--keys", empty.home / "none"), "cannot read the keys"),
        (("--add-key", "Not a name"), "a key's name"),
        (("--pids", "many"), "--pids"),
        (("--waive", "everything"), "--waive"),
        (("--mem", "1K"), "--mem"),
        (("--frobnicate",), "no option --frobnicate"),
    ]:
        assert reason in empty.fails("serve", "--listen", "127.0.0.1:0", *options)


def test_sighup_adds_and_withdraws_keys_but_not_from_a_broken_file(empty):
    with Server(empty) as server:
        added = empty.text("serve", "--add-key", "carol")
        assert status_with(server, added) == 401
        server.keys.write_text(server.keys.read_text().replace("bob ", "# bob "))
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: status_with(server, added) == 200, "the new key works")
        assert status_with(server, KEY) == 401
        server.keys.write_text(f"bob {KEY} running=lots\n")
        server.process.send_signal(signal.SIGHUP)
        assert "line 1: running has a bad value" in wait_until(server.log, "it complains")
        assert (status_with(server, added), status_with(server, KEY)) == (200, 401)


def test_a_keys_file_is_read_as_people_save_it(empty, tmp_path):
    clean = f"bob {KEY} timeout=1m\n"
    for text in [
        clean.strip().encode(),
        clean.replace("\n", "\r\n").encode("utf-8-sig"),
        clean.encode("utf-16"),
        f"# ours\n\n\t Bob  {KEY}\tTIMEOUT=1m  # a minute \n\n".encode(),
        f"{clean}bob {KEYS['alice']}\n".encode(),
    ]:
        (tmp_path / "keys").write_bytes(text)
        with Server(empty, "--keys", tmp_path / "keys") as server:
            error = server.bob("POST", "/sandboxes", {"templateID": "a", "timeout": 61}, status=400)
            assert "at most 60 seconds" in error["message"]


def test_a_bad_keys_file_is_explained_without_showing_a_key(empty, tmp_path):
    for text, reason in {
        "# nobody\n": "has no key",
        f"{KEY}\n": "line 1: a key's name",
        "bob short\n": "20 to 128 characters",
        f"bob {KEY} {KEY}\n": "after the key may come",
        f"bob {KEY}\n\ncarol {KEY}\n": "line 3: its key is that of 'bob' too",
        f"bob {KEY}\nbob {KEY}0 running=1\n": "on the first line",
        "".join(f"n{n} {KEY}{n}\n" for n in range(1001)): "at most 1000 keys",
    }.items():
        (tmp_path / "keys").write_text(text)
        error = empty.fails("serve", "--listen", "127.0.0.1:0", "--keys", tmp_path / "keys")
        assert reason in error
        assert KEY not in error
