"""`vmm mcp`: the protocol, and then its tools on real guests."""

import json
import subprocess

import pytest
from harness import wait_until
from mcp_rig import PNG, Mcp
from mock_namespaces import DNS_V4
from processes import wait_until_all_end
from sdk_rig import LAB_PATIENCE, ROOT, sdk_path

META = "io.modelcontextprotocol/"
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}


@pytest.mark.native
def test_both_kinds_of_client_are_served_before_any_sandbox_starts(own_store):
    with Mcp(own_store, "--max-forks", "0", "static") as mcp:
        for asked, given in ("2024-11-05",) * 2, ("2025-06-18",) * 2, ("1999", "2025-11-25"):
            result = mcp.ask("initialize", protocolVersion=asked)["result"]
            assert (result["protocolVersion"], result["capabilities"]) == (given, {"tools": {}})
        mcp.send("notifications/initialized")
        assert mcp.ask("ping")["result"] == {}
        tools = {tool["name"]: tool for tool in mcp.ask("tools/list")["result"]["tools"]}
        assert "fork" not in tools
        readers = [name for name in tools if tools[name]["annotations"]["readOnlyHint"]]
        assert readers == ["read_file", "list_files"]

        meta = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}
        found = mcp.ask("server/discover", _meta=meta)["result"]
        assert (found["supportedVersions"][0], found["resultType"]) == ("2026-07-28", "complete")
        assert mcp.ask("tools/list", _meta=meta)["result"]["cacheScope"] == "private"
        error = mcp.ask("tools/list", _meta=meta | {META + "protocolVersion": "2099"})["error"]
        assert (error["code"], error["data"]["supported"]) == (-32022, found["supportedVersions"])
        assert own_store.json("ls", "--json") == []


@pytest.mark.native
def test_bad_input_is_refused_and_the_server_goes_on(own_store):
    with Mcp(own_store, "absent") as mcp:
        for line, code in [
            (b"{", -32700),
            (b'"\xff"', -32700),
            (b"[" * 100000, -32700),
            (b"7", -32600),
            (b"[]", -32600),
            (b'{"id":1,"method":"ping"}', -32600),
            (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
            (b'{"jsonrpc":"2.0","id":1,"method":"ping\\u0000"}', -32600),
            (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32602),
            (b"x" * (5 << 20), -32600),
        ]:
            mcp.write(line + b"\n")
            assert mcp.receive()["error"]["code"] == code, line[:50]
        assert mcp.ask("resources/list")["error"]["code"] == -32601
        assert mcp.ask("tools/call", name="pause")["error"]["code"] == -32602
        for tool, arguments, said in [
            ("run_command", {"command": "id", "user": "root"}, "no argument 'user'"),
            ("run_command", {"command": None}, "command is required"),
            ("run_command", {"command": "a\0b"}, "NUL"),
            ("run_command", {"command": "id", "timeout": 0}, "from 1 up"),
            ("run_command", {"command": "id", "env": {"A": 1}}, "object of strings"),
            ("run_command", {"command": "id", "env": {"A=": ""}}, "without '='"),
            ("run_command", {"command": "id", "sandbox": "../x"}, "you have: main"),
            ("write_file", {"path": "a", "content": "?", "base64": True}, "not base64"),
            ("fork", {"count": 9}, "at most 8"),
            ("list_files", {}, "absent"),
        ]:
            assert said in mcp(tool, fails=True, **arguments)


@pytest.mark.native
def test_piped_lines_are_all_answered_however_they_were_saved(own_store):
    ping = {"jsonrpc": "2.0", "method": "ping"}
    call = {"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": {"name": "list_files"}}
    lines = f"\ufeff{json.dumps(ping | {'id': 'é'})}\r\n \r\n"
    lines += json.dumps([call, ping, ping | {"id": 2}])
    done = own_store("mcp", input=lines.encode())
    single, batch = map(json.loads, done.stdout.splitlines())
    assert (single["id"], [reply["id"] for reply in batch]) == ("é", [2, 3])
    assert b"python" in done.stderr  # the default, which this store lacks
    for option in "--idle-pause=1m", "--max-output=1", "--max-forks=65":
        assert option.split("=")[0] in own_store.fails("mcp", option)


@pytest.mark.native
def test_the_official_client_works_with_and_without_a_handshake(sdk_server):
    client = [sdk_path("python") / "bin/python", ROOT / "tests/sdk/mcp_client.py"]
    said = subprocess.check_output([*client, *sdk_server.mcp_command], timeout=2 * LAB_PATIENCE)
    assert said.split() == [b"2026-07-28", b"2025-11-25"]


def check_commands(mcp):
    script = 'cat; echo "$A $PWD"; id -u; echo oops >&2; exit 3'
    said = mcp.sh(script, stdin="é\n", env={"A": "b c"}, cwd="/tmp", fails=True)
    assert said == "é\nb c /tmp\n1000\n[stderr]\noops\n[exit status 3]"
    said = mcp.sh("cat", stdin="<" + "€" * 50000 + ">")
    assert (said[:2], said[-2:], said.count("[cut: ")) == ("<€", "€>", 1)
    assert "\ufffd" not in said and len(said.encode()) < 1100
    assert "Read-only" in mcp.sh("touch /new 2>&1; :")


def check_files(mcp):
    assert mcp("read_file", path="/tmp/given/a") == "from the host"
    mcp("write_file", path="d/e/text", content="x" + "é" * 600)
    assert mcp("read_file", path="d/e/text").endswith(
        "é\n[cut: the file has 1201 bytes; read on at offset 1023]"
    )
    assert mcp("read_file", path="d/e/text", offset=1023, length=4).startswith("éé\n[cut")
    mcp("write_file", path="d/dot", content=PNG, base64=True)
    assert mcp.content("read_file", path="d/dot")[1] == IMAGE
    assert mcp("list_files", path="d", depth=2) == "dot\t70\ne/\ne/text\t1201\n"
    mcp.sh("head -c 1048576 /dev/zero >>d/dot")
    for path, said in [
        ("d/dot", "over 1 MiB"),
        ("/bin/sh", "binary"),
        ("/dev/zero", "not a regular file"),
        ("d", "list_files"),
        (__file__, "no such file"),
    ]:
        assert said in mcp("read_file", path=path, fails=True)


def check_checkpoints(mcp):
    for name in "one", "two":
        mcp("write_file", path="state", content=name)
        mcp("checkpoint", name=name)
    assert "at most 2" in mcp("checkpoint", fails=True)
    for name in "one", "two", "one":
        mcp("rollback", checkpoint=name)
        assert mcp("read_file", path="state") == name
    mcp("drop", sandbox="main", checkpoint="two")
    assert "it has: one" in mcp("rollback", checkpoint="two", fails=True)


def check_forks(mcp):
    assert "fork-1" in mcp("fork")
    assert "at most 1" in mcp("fork", fails=True)
    assert "Read-only" in mcp.sh("echo -n mine >state; touch /new 2>&1; :", sandbox="fork-1")
    assert mcp("read_file", path="state") == "one"
    mcp("drop", sandbox="fork-1")
    assert "fork-2" in mcp("fork")


def check_cancellation(mcp, vmm):
    (box,) = (box["id"] for box in vmm.json("ls", "--json"))
    arguments = {"command": "sleep 4321", "timeout": 600}
    mcp.send("tools/call", {"name": "run_command", "arguments": arguments}, id="slow")
    wait_until(lambda: "4321" in vmm.text("ps", box), "the command runs")
    assert mcp.ask("ping")["result"] == {}
    mcp.send("notifications/cancelled", {"requestId": "slow"})
    assert "no sandbox" in mcp("list_files", sandbox=box, fails=True)
    assert "4321" not in vmm.text("ps", box)


def test_the_tools_keep_to_their_bounds_and_everything_ends_with_the_server(vmm, tmp_path):
    (tmp_path / "a").write_text("from the host")
    limits = "--max-output=1K", "--max-forks=1", "--max-checkpoints=2", "--read-only"
    with Mcp(vmm, *limits, "--copy", f"{tmp_path}/a:/tmp/given/", "busybox") as mcp:
        for check in check_commands, check_files, check_checkpoints:
            check(mcp)
        check_cancellation(mcp, vmm)
        check_forks(mcp)
        assert len(vmm.json("ls", "--json")) == 2
        mcp.process.kill()
    wait_until_all_end(vmm)
    assert not any((vmm.home / "sandboxes").iterdir())
    assert not any((vmm.home / "snapshots").iterdir())


def test_a_timeout_is_capped_and_a_lost_sandbox_is_replaced(vmm):
    with Mcp(vmm, "--timeout=1s", "busybox") as mcp:
        assert "timed out after 1s" in mcp.sh("sleep 999", timeout=999, fails=True)
        vmm("rm", "--all")
        assert "has ended" in mcp("list_files", fails=True)
        assert "bin/" in mcp("list_files", path="/")
    assert vmm.json("ls", "--json") == []


def test_python_keeps_its_variables_on_an_image_without_the_interpreter(vmm):
    with Mcp(vmm, "python") as mcp:
        assert mcp("run_python", code="x = 6; print('set'); x * 7") == "set\n42\n"
        code = f"class Dot:\n  def _repr_png_(self): return '{PNG}'\n"
        shown = mcp.content("run_python", code=code + "for _ in range(9): display(Dot())")
        assert shown[1:] == [IMAGE] * 8 and "cut: 1 of the images" in shown[0]["text"]
        assert "timed out" in mcp("run_python", code="while x: pass", timeout=1, fails=True)
        assert "NameError" in mcp("run_python", code="x += 1; y", fails=True)
        assert mcp("run_python", code="x") == "7\n"


@pytest.mark.soak
def test_a_fork_keeps_the_rules_and_the_model_hears_what_they_denied(near):
    with Mcp(near, "--dns", DNS_V4, "--allow", "allowed.test", "probe") as mcp:
        mcp("fork")
        script = "getent hosts allowed.test other.test"
        said = mcp.sh(script, sandbox="fork-1", fails=True)
        assert " allowed.test\n" in said and "denied allowed.test" not in said
        assert "only the user can allow it, with --allow other.test]" in said
