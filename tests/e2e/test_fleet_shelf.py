"""Keys' snapshots and templates across the hosts of a fleet."""

import json
import signal
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from harness import repeats, wait_until
from image_files import file, tar_of
from registry_tools import PASSWORD, USER, environment_without_proxies
from sdk_rig import LAB_PATIENCE, ROOT, sdk_path
from serve_rig import Server
from template_rig import Build, listed, owned, snapshot

pytestmark = pytest.mark.native

ROOMY_CACHE = ("--evict-below", "1M")


def new_store(bare):
    """It dials only loopback, and has a `relay` of its own to the bucket."""
    vmm = bare.new_store()
    vmm.relay = bare.bucket.new_relay()
    vmm.env = environment_without_proxies() | bare.bucket.env_for(vmm.relay.endpoint)
    vmm.env["VMM_HOME"] = str(vmm.home)
    return vmm


def join(bare, *options, vmm=None, **settings):
    options = (*bare.options, *ROOMY_CACHE, *options)
    return bare.enter_context(Server(vmm or new_store(bare), *options, **settings))


def stock(vmm, name, *tags):
    """Leaves what a server on its own has after one of bob's builds, and gives the build's id."""
    build = str(uuid.uuid4())
    (root := vmm.home.with_name(build)).mkdir()
    (root / "which").write_text(build)
    vmm("image", "import", root, "built")
    (vmm.home / "images/built").rename(vmm.home / f"images/serve+bob+{build}")
    record = {"version": 1, "tenant": "bob", "templateID": uuid.uuid4().hex[:20], "name": name}
    record |= {"state": "ready", "createdNs": time.time_ns(), "tags": dict.fromkeys(tags, 1)}
    (vmm.home / "serve/versions").mkdir(parents=True, exist_ok=True)
    (vmm.home / "serve/versions" / build).write_text(
        json.dumps(record | {"cpus": 1, "memory": 1 << 27})
    )
    return build


def stocked(bare, *options, **settings):
    """A host that has brought bob's `app`, and that build's id."""
    build = stock(vmm := new_store(bare), "app", "default")
    return join(bare, *options, vmm=vmm, **settings), build


def tags(server, name="app"):
    return {
        entry["tag"]: entry["buildID"] for entry in server.bob("GET", f"/templates/{name}/tags")
    }


def tag(server, *names, status=201):
    return server.bob("POST", "/templates/tags", {"target": "app", "tags": names}, status=status)


def use(server, name="app", status=400):
    """A create that gets as far as to need the image, and is then refused for its size."""
    body = {"templateID": name, "memoryMB": 1 << 20}
    return server.bob("POST", "/v2/sandboxes", body, status=status)


def pushed(bucket):
    return sorted(bucket.list("snapshots/serve") | bucket.list("images/serve"))


def manifest_reads(relay):
    return [line for line in relay.requests if line.startswith("GET") and "s/serve" in line]


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def test_joining_hosts_bring_their_templates_and_lose_none_to_a_clash(bare):
    a, first = stocked(bare)
    vmm = new_store(bare)
    second, broken = stock(vmm, "app", "default", "v2"), stock(vmm, "broken", "default")
    (vmm.home / f"images/serve+bob+{broken}").unlink()
    b = join(bare, vmm=vmm, quotas={"bob": "snapshots=1"})

    expected = {"default": first, f"default-{second[:8]}": second, "v2": second}
    assert tags(a) == tags(b) == expected
    assert f"this host's is now app:default-{second[:8]}" in b.log()
    assert f"leaving serve+bob+{broken} out" in b.log()
    assert (b.folder / "versions" / broken).exists()
    assert a.bob("GET", "/templates") == b.bob("GET", "/templates")
    assert b.alice("GET", "/templates") == []
    b.alice("POST", "/v2/sandboxes", {"templateID": "app"}, status=404)
    b.bob("POST", "/v3/templates", {"name": "more"}, status=429)

    # What is deleted while a host is down does not come back with it.
    b.stop()
    a.bob("DELETE", f"/templates/app:{second}", status=204)
    b.start()
    assert tags(b) == {"default": first}
    assert owned(b.vmm) == []
    assert pushed(bare.bucket) == [f"images/serve+bob+{first}"]


def test_a_template_is_pulled_once_and_deleted_everywhere(bare):
    (a, build), b = stocked(bare), join(bare)
    assert b.bob("GET", "/templates/aliases/app") == a.bob("GET", "/templates/aliases/app")
    assert owned(b.vmm) == []
    together(*[lambda: use(b)] * 8)
    assert owned(b.vmm) == [f"serve+bob+{build}"]
    assert len(manifest_reads(b.vmm.relay)) == 1

    b.restart()
    use(b)
    assert len(manifest_reads(b.vmm.relay)) == 1

    b.bob("DELETE", "/templates/app", status=204)
    assert pushed(bare.bucket) == owned(b.vmm) == []
    use(a, status=404)
    assert owned(a.vmm) == []

    b.vmm("image", "import", a.vmm.home.with_name(build), "offered")
    b.alice("POST", "/v2/sandboxes", {"templateID": "offered", "memoryMB": 1 << 20}, status=400)
    assert [line for line in b.vmm.relay.requests if "shelves/alice" in line] == []


def test_hosts_that_change_a_shelf_at_once_lose_nothing(bare):
    (a, build), b = stocked(bare), join(bare)
    held = a.vmm.relay.hold("PUT", "shelves/bob")
    with ThreadPoolExecutor() as pool:
        overtaken = pool.submit(tag, a, "slow")
        held.wait()
        tag(b, "quick")
        held.release()
        overtaken.result()
    names = [f"t{i}" for i in range(repeats(4, 60))]
    together(*[lambda i=i: tag((a, b)[i % 2], names[i]) for i in range(len(names))])
    assert tags(a) == tags(b) == dict.fromkeys(["default", "slow", "quick", *names], build)

    one, other = together(lambda: Build(a.bob, "new"), lambda: Build(b.bob, "new"))
    assert one.template == other.template
    assert b.bob("GET", "/templates/new")["buildCount"] == 2


def test_copies_go_under_disk_pressure(bare):
    a, build = stocked(bare, "--evict-below", "1000000G")
    wait_until(lambda: not owned(a.vmm), "the copy goes")
    wait_until(lambda: not list(a.vmm.home.glob("layers/*")), "its space is freed")
    assert tags(a) == {"default": build}
    use(a)
    assert manifest_reads(a.vmm.relay)


@pytest.mark.soak
def test_a_copy_goes_from_a_host_that_nobody_asks(bare):
    (a, _), b = stocked(bare, "--lease-seconds", 15), join(bare)
    b.bob("DELETE", "/templates/app", status=204)
    wait_until(lambda: not owned(a.vmm), "the copy goes")


def test_a_bucket_that_is_away_or_altered_is_a_503(bare):
    a, build = stocked(bare)
    vmm = new_store(bare)
    vmm.env["AWS_MAX_ATTEMPTS"] = "1"
    b = join(bare, vmm=vmm)
    vmm.relay.cut()
    for refusal in (
        b.bob("GET", "/snapshots", status=503),
        b.bob("GET", "/templates/aliases/app", status=503),
        b.bob("POST", "/v3/templates", {"name": "more"}, status=503),
        b.bob("DELETE", "/templates/app", status=503),
        use(b, status=503),
    ):
        assert "snapshots and templates is not available" in refusal["message"]
    vmm.relay.mend()

    vmm.relay.answer("PUT", "shelves/bob", status=403)
    b.bob("DELETE", "/templates/app", status=503)
    assert tags(a) == tags(b) == {"default": build}

    (manifest,) = pushed(bare.bucket)
    for key in manifest, "shelves/bob":
        whole = bare.bucket.get(key)
        bare.bucket.put(key, whole[:-1] + bytes([whole[-1] ^ 1]))
        use(b, status=503)
        bare.bucket.put(key, whole)
    use(b)

    vmm.relay.answer("DELETE", "images/serve", status=403)
    b.bob("DELETE", "/templates/app", status=204)
    wait_until(lambda: not pushed(bare.bucket), "the deletion is tried again")


def test_a_full_record_takes_no_more_but_can_be_emptied(bare):
    a, build = stocked(bare)
    record = bare.read("shelves/bob")
    record["versions"][build]["padding"] = "x" * (3 << 20)
    bare.write("shelves/bob", record)
    assert "may take 3" in tag(a, "more", status=429)["message"]
    a.bob("DELETE", "/templates/app", status=204)


def test_a_build_stays_with_its_host_and_fails_with_it(bare, stalled):
    a, b = (join(bare, "--registry", stalled.host, "--max-builds", 1) for _ in range(2))
    login = {"type": "registry", "username": USER, "password": PASSWORD}
    base = {"fromImage": f"{stalled.host}/app", "fromImageRegistry": login}

    def start(build, *steps):
        before = len(stalled.requests)
        build.start(*steps, **base)
        wait_until(lambda: len(stalled.requests) > before, "it pulls")

    build, sibling = Build(a.bob, "app"), Build(b.bob, "app")
    build.tenant = b.bob
    _, path = build.offer("a0")
    b.anonymous("PUT", path.replace("&host=", "&host=0"), b"x", status=401)
    start(build, build.copy(tar_of(file("a", bytes(1 << 20))), "a", "/a", compress=False))
    assert [path.name for path in a.folder.glob("building/*")] == [build.id]
    assert list(b.folder.glob("uploads/*")) == list(b.folder.glob("building/*")) == []
    build.start(**base, status=409)
    assert "1 builds" in Build(b.bob, "other").start(**base, status=429)["message"]
    assert PASSWORD not in json.dumps(bare.read("shelves/bob"), ensure_ascii=False)

    a.process.kill()
    a.process.wait()
    assert stalled.await_hang_up()
    assert build.status()["status"] == "building"
    assert "host is not available" in sibling.start(**base, status=503)["message"]
    bare.bucket.delete(f"hosts/{json.loads((a.folder / 'host').read_text())['id']}")
    for each in build, sibling:
        assert "host was lost" in each.end("error")["reason"]["message"]

    a.start()
    start(Build(a.bob, "app"))
    b.bob("DELETE", "/templates/app", status=204)
    assert stalled.await_hang_up()

    start(build := Build(b.bob, "app"))
    b.restart(signal.SIGKILL)
    build.tenant = a.bob
    assert "restarted" in build.end("error")["reason"]["message"]


def test_a_snapshot_starts_sandboxes_anywhere_and_follows_its_own(fleet):
    a, b = fleet.hosts
    box = a.alice.create(envVars={"KEPT": "in-a-sealed-record"})
    a.sh(box, "echo then >/dev/shm/word")
    name = snapshot(b.alice, box)["snapshotID"]
    (manifest,), (variables,) = pushed(fleet.bucket), fleet.bucket.list("variables/")
    assert b"in-a-sealed" not in fleet.bucket.get(manifest) + fleet.bucket.get(variables)
    assert (listed(a.alice), listed(b.alice), listed(b.bob)) == ([name], [name], [])

    a.sh(box, "echo now >/dev/shm/word")
    a.alice("POST", f"{box.path}/pause", status=204)
    b.alice("POST", f"{box.path}/connect", {"timeout": 3600}, status=201)
    a.alice("POST", f"/vmm/v1{box.path}/rollback", {"snapshot": name}, status=204)
    child = b.alice.create(name)
    assert b.states() == {box.id: "running", child.id: "running"}

    a.alice("DELETE", f"/templates/{quote(name)}", status=204)
    assert listed(b.alice) == pushed(fleet.bucket) == list(fleet.bucket.list("variables/")) == []
    for each in box, child:
        script = "read word </dev/shm/word; echo $word $KEPT"
        assert b.sh(each, script) == "then in-a-sealed-record"


@pytest.mark.soak
def test_a_snapshot_that_cannot_be_pushed_is_refused(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    a.relay.answer("PUT", "snapshots/serve", status=403)
    assert "cannot push" in snapshot(a.alice, box, status=503)["message"]
    assert listed(b.alice) == pushed(fleet.bucket) == []

    # Deleted while its manifest is on the way.
    held = a.relay.hold("PUT", "snapshots/serve")
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(snapshot, a.alice, box, status=404, name="late")
        held.wait()
        b.alice("DELETE", "/templates/late", status=204)
        held.release()
        refused.result()
    assert listed(b.alice) == pushed(fleet.bucket) == []
    assert a.run("sh", "-c", "vmm snapshot ls | grep -c serve+").stdout == b"0\n"


@pytest.mark.soak
def test_the_sdk_builds_and_snapshots_through_a_load_balancer(fleet):
    command = [sdk_path("python") / "bin/python", "-B", ROOT / "tests/sdk/scenarios.py"]
    output = subprocess.check_output(
        [*command, "snapshots", "templates"],
        env=fleet.any.sdk_env | {"SDK_FLAVOUR": "sync"},
        timeout=3 * LAB_PATIENCE,
    )
    assert output.count(b"passed") == 2
    assert pushed(fleet.bucket) == []
