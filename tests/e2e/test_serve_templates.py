"""Snapshots, templates and builds of `vmm serve`."""

import base64
import os
import signal
from urllib.parse import quote

import pytest
from harness import PATIENCE, wait_until
from image_files import file, symlink, tar_of
from oci_images import Layout
from registry_tools import (
    HTPASSWD,
    PASSWORD,
    USER,
    basic,
    docker_registry,
    environment_without_proxies,
    push,
)
from serve_rig import Server
from template_rig import Build, listed, owned, snapshot, step

native = pytest.mark.native
STEP = step("RUN", "true")


def shell(vmm, box, script):
    return vmm.text("exec", box.id, "--", "sh", "-c", script)


@pytest.fixture
def pulling(own_store):
    """A store whose server may dial loopback only, and directly."""
    own_store.env = environment_without_proxies() | {"VMM_HOME": str(own_store.home)}
    return own_store


@native
def test_bad_requests_to_build_are_refused(own_store):
    with Server(own_store, "--max-cpus", 2, "--template", "offered=static") as server:
        alice = server.alice
        for body, status in [
            ({}, 400),
            ({"name": ""}, 400),
            ({"name": "../x"}, 400),
            ({"name": "bob/x"}, 400),
            ({"name": "serve+bob+x"}, 400),
            ({"name": "x" * 129}, 400),
            ({"name": "x", "tags": ["a b"]}, 400),
            ({"name": "x", "tags": [f"t{i}" for i in range(65)]}, 400),
            ({"name": "x", "cpuCount": 3}, 400),
            ({"name": "x", "memoryMB": 1}, 400),
            ({"name": "x", "memoryMB": 9000}, 400),
            ({"name": "x", "minFreeDiskMb": 2**20}, 400),
            ({"name": "x", "gpus": 1}, 400),
            ({"name": "static"}, 409),
            ({"name": "Offered:v2"}, 409),
        ]:
            alice("POST", "/v3/templates", body, status=status)
        assert alice("GET", "/templates") == []

        build = Build(alice, "alice/App:v1", tags=["V2"])
        assert (build.reply["names"], build.reply["tags"]) == (["app"], ["v1", "v2"])
        for bad in [
            7,
            step("ADD", "a", "b"),
            step("RUN"),
            step("RUN", "a", "b", "c"),
            step("RUN", "a", mounts=["x"]),
            step("ENV", "A"),
            step("ENV", "A=B", "c"),
            step("USER", ""),
            step("COPY", "a", "b"),
            step("COPY", "a", "b", filesHash="../keys"),
            step("COPY", "a", "b", "", "u+x", filesHash="ab"),
            step("COPY", "a", "b", filesHash="ab"),
        ]:
            refusal = build.start(STEP, bad, fromImage="static", status=400)
            assert "step 2" in refusal["message"] or "mounts" in refusal["message"]
        build.start(*[STEP] * 257, fromImage="static", status=413)
        build.start(step("RUN", "x" * 40000), fromImage="static", status=413)
        build.start(status=400)
        build.start(fromImage="static", fromTemplate="static", status=400)
        build.start(fromTemplate="absent", status=404)
        build.start(fromImage="--help", status=400)
        build.start(fromImage="static", fromImageRegistry={"type": "aws"}, status=400)
        alice("GET", f"{build.path}/status?logsOffset=-1", status=400)
        assert build.status()["status"] == "waiting"
        alice("GET", "/templates/aliases/app", status=404)
        assert alice("GET", "/templates/aliases/offered")["public"]
        alice("DELETE", "/templates/static", status=404)
        assert not list(server.folder.glob("building/*"))

        # Those that are never started take no quota, but do not pile up.
        for _ in range(64):
            Build(alice, "other")
        alice("GET", f"{build.path}/status", status=404)
        assert len(list(server.folder.glob("versions/*"))) == 64

        Build(alice, "last")
        page = alice.request("GET", "/v2/templates?limit=1")
        rest = alice("GET", f"/v2/templates?nextToken={page.headers['X-Next-Token']}")
        assert [entry["names"] for entry in page.json + rest] == [["last"], ["other"]]


@native
def test_a_key_cannot_reach_anothers_build(own_store):
    with Server(own_store) as server:
        build, bob = Build(server.alice, "app"), server.bob
        copy = build.copy(tar_of(file("a")), "a", "/a")
        for name in (build.template, "app", quote("alice/app", safe="")):
            for method, path in [
                ("GET", f"/templates/{name}"),
                ("GET", f"/v2/templates/{name}"),
                ("GET", f"/templates/aliases/{name}"),
                ("GET", f"/templates/{name}/tags"),
                ("GET", f"/templates/{name}/files/ab"),
                ("GET", f"/templates/{name}/builds/{build.id}/status"),
                ("DELETE", f"/templates/{name}"),
            ]:
                bob(method, path, status=404)
                server.anonymous(method, path, status=401)
            bob("POST", "/templates/tags", {"target": name, "tags": ["x"]}, status=404)
            bob("DELETE", "/templates/tags", {"name": name, "tags": ["x"]}, status=404)
        bob("POST", f"/v2{build.path}", {"fromImage": "static"}, status=404)
        assert bob("GET", "/templates") == bob("GET", "/v2/templates") == []

        own = Build(bob, "app")
        assert own.template != build.template
        assert not own.offer(copy["filesHash"])[0]
        assert build.offer(copy["filesHash"])[0]
        own.start(copy, fromImage="static", status=400)
        bob("GET", f"/templates/{own.template}/builds/{build.id}/status", status=404)
        bob("DELETE", "/templates/app", status=204)
        assert [entry["names"] for entry in server.alice("GET", "/templates")] == [["app"]]


@native
def test_uploads_are_signed_and_bounded(own_store):
    with Server(own_store, "--max-upload", "1K") as server:
        build, put = Build(server.bob, "app"), server.anonymous
        _, path = build.offer("a0")
        for forged in [
            path.split("?")[0],
            path.replace("/bob/", "/alice/"),
            path.replace("/a0?", "/a1?"),
            path.replace("/a0?", "/..%2F..%2Fkeys?"),
            path.replace("expires=", "expires=1"),
            path[:-1],
        ]:
            put("PUT", forged, b"x", status=401)
        put("PUT", path, bytes(1025), status=413)
        put("PUT", path, iter([b"x"]), status=411)
        server.bob("GET", f"/templates/{build.template}/files/..%2Fx", status=400)

        folder = server.folder / "uploads" / "bob"
        half = f"PUT {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf".encode()
        for is_killed in (False, True):
            with server.socket() as connection:
                connection.sendall(half)
                wait_until(lambda: list(folder.glob(".*")), "the upload starts")
                if is_killed:
                    server.restart()
            wait_until(lambda: not list(folder.iterdir()), "the half is dropped")

        for age in range(5):
            put("PUT", build.offer(f"a{age}")[1], bytes(1024))
            os.utime(folder / f"a{age}", (age, age))
        assert sorted(path.name for path in folder.iterdir()) == ["a1", "a2", "a3", "a4"]


@native
def test_only_listed_registries_are_dialled(pulling, stalled):
    stand_in = f"{stalled.host}/base=static"
    with Server(pulling, "--registry", "127.0.0.1", "--template", stand_in) as server:
        build = Build(server.bob, "app")
        refusal = build.start(fromImage=f"{stalled.host}/app", status=400)
        assert f"--registry {stalled.host}" in refusal["message"]
        build.start(fromImage=f"127.0.0.1@{stalled.host}/app", status=400)
        build.start(fromImage=f"{stalled.host}/base")
        build.end("error")  # it has no shell
        assert (build.log()[0], stalled.requests) == ("[0/0] USER user", [])


@native
def test_a_pull_has_the_callers_credentials_and_not_the_operators(pulling, tmp_path):
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    layout = Layout(tmp_path / "layout")
    source = f"oci:{layout.tag(layout.image(tar_of(file('private'))), 'one')}:one"
    with docker_registry(tmp_path / "registry", tmp_path / "storage", auth) as host:
        push(source, f"{host}/app:1", tmp_path, "--dest-creds", f"{USER}:{PASSWORD}")
        (tmp_path / "config.json").write_text(f'{{"auths": {{"{host}": {{"auth": "{basic()}"}}}}}}')
        pulling.env["DOCKER_CONFIG"] = str(tmp_path)
        with Server(pulling, "--registry", host) as server:
            login = {"type": "registry", "username": USER, "password": PASSWORD}
            for tenant in (server.alice, server.bob):
                build = Build(tenant, "app")
                build.start(fromImage=f"{host}/app:1", fromImageRegistry=login)
                # With no shell in the image it gets no further, with or without KVM.
                build.end("error")
                assert any("0 of 1 layers were cached" in line for line in build.log())
            build = Build(server.bob, "app")
            build.start(fromImage=f"{host}/app:1")
            reason = build.end("error")["reason"]
            assert reason["step"] == "base"
            assert "cannot pull" in reason["message"]
            assert str(pulling.home) not in reason["message"]

            server.restart()
            pulled = [name for name in owned(pulling) if "-" not in name]
            assert [name.split("+")[1] for name in pulled] == ["alice", "bob"]
            server.bob("POST", "/v2/sandboxes", {"templateID": pulled[0]}, status=404)
            Build(server.bob, "app").start(fromImage=pulled[0], status=400)
            stored = b"".join(p.read_bytes() for p in server.folder.glob("*/**/*") if p.is_file())
            assert USER.encode() not in stored
            for tenant in (server.alice, server.bob):
                tenant("DELETE", "/templates/app", status=204)
            wait_until(lambda: not owned(pulling), "their images go")


@native
def test_a_build_is_limited_and_ends_with_its_template_or_the_server(pulling, stalled):
    options = ("--registry", stalled.host, "--max-builds", 1)
    base = {"fromImage": f"{stalled.host}/app"}

    def started(tenant, name):
        before, build = len(stalled.requests), Build(tenant, name)
        build.start(**base)
        wait_until(lambda: len(stalled.requests) > before, "it pulls")
        return build

    with Server(pulling, *options, quotas={"bob": "running=1 snapshots=2"}) as server:
        bob = server.bob
        started(bob, "one").start(**base, status=409)
        assert "1 builds" in Build(bob, "two").start(**base, status=429)["message"]
        bob("POST", "/v2/sandboxes", {"templateID": "static"}, status=429)
        bob("DELETE", "/templates/one", status=204)
        assert stalled.await_hang_up()

        build = started(server.alice, "three")
        # Not its process group, which would take the build along.
        server.process.send_signal(signal.SIGKILL)
        server.process.wait(PATIENCE)
        assert stalled.await_hang_up()
        server.options += ("--build-seconds", 0)
        server.start()
        assert "restarted" in build.end("error")["reason"]["message"]
        assert not list(server.folder.glob("building/*"))

        build = Build(server.alice, "three")
        build.start(**base)
        assert "--build-seconds" in build.end("error")["reason"]["message"]


@native
def test_what_has_no_record_is_cleared_at_the_start(own_store):
    orphan, unread = (f"serve+bob+{digit * 8}" for digit in "12")
    for name in (orphan, unread):
        (own_store.home / "images" / name).symlink_to((own_store.home / "images/static").readlink())
    (own_store.home / "serve/versions").mkdir(parents=True)
    (own_store.home / "serve/versions/22222222").write_text('{"version": 99}')
    with Server(own_store, "--template", f"leak={unread}") as server:
        assert owned(own_store) == [unread]
        for name in (unread, "leak"):
            server.alice("POST", "/v2/sandboxes", {"templateID": name}, status=404)
        assert (own_store.home / "images/static").exists()


def test_snapshots(vmm):
    with Server(vmm, quotas={"bob": "snapshots=2"}) as server:
        alice, bob = server.alice, server.bob
        box = bob.create(envVars={"KEPT": "1", "REPLACED": "old"})
        snapshot(alice, box, status=404)
        snapshot(bob, box, status=400, memory=False)
        snapshot(bob, box, status=400, name="a b")
        snapshot(bob, box, status=409, name="python")

        unnamed = snapshot(bob, box)["snapshotID"]
        named = snapshot(bob, box, name="work")
        assert named == {"snapshotID": "work:default", "names": ["work:default"]}
        snapshot(bob, box, status=429)
        shell(vmm, box, "echo later >/dev/shm/mark")
        bob("POST", f"{box.path}/pause", status=204)
        assert snapshot(bob, box, name="work") == named
        assert bob("GET", box.path)["state"] == "paused"
        bob("DELETE", box.path, status=204)
        bob("POST", "/templates/tags", {"target": "work", "tags": ["v1"]}, status=201)
        assert len(owned(vmm)) == 2

        server.restart()
        page = bob.request("GET", f"/snapshots?limit=1&sandboxID={box.id}")
        assert page.json == [{**named, "names": ["work:default", "work:v1"]}]
        assert listed(bob, f"nextToken={page.headers['X-Next-Token']}") == [unnamed]
        assert listed(bob, "name=work:v1") == ["work:v1"]
        assert listed(bob, "sandboxID=other") == listed(alice) == []
        for query in ("limit=0", "nextToken=x", "colour=red"):
            bob("GET", f"/snapshots?{query}", status=400)
        for name in ("work", "bob/work", unnamed, *owned(vmm)):
            alice("POST", "/v2/sandboxes", {"templateID": name}, status=404)
            alice("DELETE", f"/templates/{quote(name, safe='')}", status=404)
        Build(bob, "work:v1", tags=["default"]).start(fromTemplate="work", status=400)

        bob("DELETE", "/templates/work%3Adefault", status=204)
        bob("POST", "/v2/sandboxes", {"templateID": "work"}, status=404)
        child = bob.create("work:v1", envVars={"REPLACED": "new"})
        for name in ("work", unnamed):
            bob("DELETE", f"/templates/{quote(name)}", status=204)
        assert listed(bob) == owned(vmm) == []
        command = {"cmd": "/bin/sh", "args": ["-c", "echo $KEPT $REPLACED $(cat /dev/shm/mark)"]}
        events = [m["event"] for m in child.stream("process.Process/Start", {"process": command})]
        output = b"".join(base64.b64decode(e["data"]["stdout"]) for e in events if "data" in e)
        assert output == b"1 new later\n"


@pytest.mark.soak
def test_a_build(vmm):
    tree = tar_of(
        file("src/.it's hidden", b"one"),
        file("src/bin/tool", b"two"),
        symlink("src/link", "/etc/passwd"),
    )

    def recipe(build):
        return [
            step("ENV", "A", "it's", "B", "${A} $A $", "PATH", "/opt/bin:$PATH"),
            build.copy(tree, "src/**", "app", "", "0640"),
            step("RUN", 'seq 120; echo "$(id -un) $B ${PATH%%:*}" >made'),
        ]

    with Server(vmm) as server:
        bob = server.bob
        build = Build(bob, "app", tags=["default", "v1"])
        build.start(
            *recipe(build),
            fromImage="python",
            startCmd="cat made >/dev/shm/started; sleep 1000",
            readyCmd="[[ -s /dev/shm/started ]]",
        )
        build.end()
        assert build.log()[-120:] == [str(i + 1) for i in range(120)]

        server.restart()
        assert build.status()["status"] == "ready"
        server.alice("POST", "/v2/sandboxes", {"templateID": build.template}, status=404)
        box = bob.create("app:v1")
        script = "cat /dev/shm/started; cd app; stat -c '%n %U %a' .it* bin bin/* link /etc/passwd"
        assert shell(vmm, box, script).splitlines() == [
            "user it's it's $ /opt/bin",
            ".it's hidden user 640",
            "bin user 750",
            "bin/tool user 640",
            "link user 777",
            "/etc/passwd root 644",
        ]

        again = Build(bob, "app")
        again.start(*recipe(again), step("RUN", "printf oops; exit 3"), fromImage="python")
        reason = again.end("error")["reason"]
        assert reason == {
            "step": "4",
            "message": "[4/4] RUN printf oops; exit 3: it ended with status 3",
        }
        assert "[2/4] COPY src/** app (cached)" in again.log()
        assert "120" not in again.log()
        assert again.log()[-2:] == ["oops", reason["message"]]
        assert bob("GET", "/v2/templates/app")["defaultBuild"]["buildID"] == build.id
        assert {tag["buildID"] for tag in bob("GET", "/templates/app/tags")} == {build.id}

        other = Build(server.alice, "app")
        other.start(step("RUN", "exit 1"), fromImage="python")
        other.end("error")
        assert not any("(cached)" in line for line in other.log())
        for tenant in (server.alice, bob):
            tenant("DELETE", "/templates/app", status=204)
        wait_until(lambda: not owned(vmm), "their images and steps go")


@pytest.mark.soak
def test_a_build_on_a_template_in_busybox(vmm):
    tar = tar_of(file("a/one", b"1"), file("a/etc/two", b"2"))
    with Server(vmm, "--pids", 100, "--disk-rate", "1G") as server:
        bob = server.bob
        base = Build(bob, "first", memoryMB=128)
        base.start(
            base.copy(tar, "a/etc/two", "/etc", "root", "600", compress=False),
            step("USER", "builder"),
            step("WORKDIR", "/srv"),
            base.copy(tar, "a/one", "new/folder/"),
            fromImage="busybox",
        )
        base.end()
        build = Build(bob, "second", memoryMB=128)
        build.start(
            build.copy(tar, "a", "/", "ada"),
            step("RUN", "id -un >/who", "root", force=True),
            fromTemplate="first",
        )
        build.end()
        bob("DELETE", "/templates/first", status=204)
        box = bob.create("second")
        assert box.created["memoryMB"] == 128
        script = "id -un; cat /who; stat -c '%n %U' new/folder/one new / /etc /etc/two /one"
        assert shell(vmm, box, script).splitlines() == [
            "builder",
            "root",
            "new/folder/one builder",
            "new builder",
            "/ root",
            "/etc root",
            "/etc/two ada",
            "/one ada",
        ]
        bob("DELETE", "/templates/second", status=204)
