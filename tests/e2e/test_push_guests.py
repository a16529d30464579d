"""Real sandboxes and snapshots on their way through a bucket, between two stores of one host."""

import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet_rig import Host, RemoteVmm
from harness import ARCH, GUESTS, Vmm, wait_until
from layered import noise, remote_fields, remote_manifest, unzstd, zstd
from s3_rig import Bucket
from snapshot_tools import DROP_CACHES, ROOT, layers_of, read_state, write_state

pytestmark = [pytest.mark.native, pytest.mark.soak, pytest.mark.own_lab]

MIB = 1 << 20
COUNTER = (
    "i=0; while :; do echo $((i += 1)) >/dev/shm/n; mv /dev/shm/n /dev/shm/count; sleep 1; done"
)
LESSER_CPU = {"x86_64": "max,la57=off,avx2=off", "arm64": "neoverse-n1"}


class Store(RemoteVmm):
    def __init__(self, host, path):
        super().__init__(host)
        self.path, self.url = path, host.bucket.url

    def __call__(self, *args, status=0, env=None):
        return super().__call__(*args, status=status, env={"VMM_HOME": self.path} | (env or {}))

    def shell(self, script):
        """On the host, in the store's folder."""
        done = self.host.run("sh", "-ec", f"cd {self.path}; {script}")
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def push(self, name):
        return self.json("push", "--json", name, self.url)

    def pull(self, pushed):
        return self.json("pull", "--json", f"--digest={pushed['digest']}", pushed["url"])

    def break_off(self, arguments, moment, how):
        """Ends a transfer when the bucket is about to get the request `moment`."""
        relay, script = self.host.relay, 'echo $$ >"$0.pid"; exec vmm "$@"'
        env = {"VMM_HOME": self.path, "AWS_MAX_ATTEMPTS": "2"}
        trap = relay.stall_at(*moment)
        with ThreadPoolExecutor() as pool:
            transfer = pool.submit(
                self.host.run, "sh", "-c", script, self.path, *arguments, env=env
            )
            try:
                trap.wait()
                if how == "killed":
                    self.shell(f"kill -KILL $(cat {self.path}.pid)")
                    assert transfer.result().returncode == -signal.SIGKILL
            finally:
                relay.cut()
        relay.mend()
        if how == "cut off":
            assert transfer.result().returncode == 125
            assert f":{relay.port}".encode() in transfer.result().stderr

    def state(self, sandbox):
        return self.json("inspect", sandbox)["state"]

    def layer_count(self, snapshot):
        return len(layers_of(self.host.run("cat", f"{self.path}/snapshots/{snapshot}").stdout))


@pytest.fixture(scope="module")
def host(s3_server, tmp_path_factory):
    images = Vmm(GUESTS.resolve() / "store")
    with Bucket(s3_server) as bucket:
        needs_lab = images("doctor", status=None).returncode != 0
        made = Host(bucket, tmp_path_factory.mktemp("push") / "host", needs_lab)
        made.boot(images, [], "")
        try:
            made.wait_until_booted()
            yield made
        finally:
            made.shut_down()


@pytest.fixture
def a(host):
    store = Store(host, host.run("printenv", "VMM_HOME").stdout.decode().strip())
    yield store
    store("rm", "--all")


@pytest.fixture
def b(host, a):
    store = Store(host, f"{a.path}-{secrets.token_hex(4)}")
    yield store
    store("rm", "--all")


def test_a_host_with_a_lesser_cpu_refuses_before_any_chunk(in_lab, bucket, tmp_path):
    """It comes first, so that the lab of the others is not running yet."""
    variables = " ".join(f"{name}={value}" for name, value in bucket.lab_env.items())
    reach = ("--reach", str(bucket.relay.port))
    make = f"vmm snapshot $(vmm create busybox) rich; vmm push rich {bucket.url}"
    in_lab(tmp_path, f"export {variables}; {make}", *reach)
    fields = remote_fields(bucket.get("snapshots/rich"))
    # The machine's state starts with its version, which is 1.
    start = b"\x01\x00\x08\x00\x00\x00\x01" + bytes(7) + b"\x00\x01"
    newer = [(tag, value.replace(start, start[:6] + b"\x63" + start[7:])) for tag, value in fields]
    bucket.put("snapshots/newer", remote_manifest(newer))
    take = f"for name in rich newer; do ! vmm pull {bucket.url}/$name 2>$name; done"
    lines_of = in_lab(tmp_path, f"export {variables}; {take}", *reach, "--cpu", LESSER_CPU[ARCH])
    (refusal,) = lines_of("rich")
    assert "--cpu-baseline" in refusal and (ARCH != "x86_64" or "lacks: avx2" in refusal)
    assert "machine is version 99" in lines_of("newer")[0]
    assert not [line for line in bucket.relay.requests if "GET" in line and "chunks/" in line]


def count_in(store, sandbox):
    return int(store.sh(sandbox, "cat /dev/shm/count || echo 0"))


def test_a_paused_sandbox_goes_on_elsewhere_and_then_moves_only_its_changes(a, b):
    sandbox = a.text("create", "--name", "box", "--pids", 99, "--ttl", "1d", "python")
    write_state(a, sandbox, "first")
    a.sh(sandbox, COUNTER, "--detach")
    counted = wait_until(lambda: count_in(a, sandbox), "it counts")
    a("pause", sandbox)
    described = a.json("inspect", sandbox)
    whole = a.push("box")
    assert a.json("inspect", sandbox) == described
    assert "here already" in a.fails("pull", whole["url"])
    assert b.pull(whole) == whole
    assert b.json("inspect", "box") == described
    wait_until(lambda: count_in(b, sandbox) > counted, "it counts on")

    b.sh(sandbox, "head -c 1M /dev/urandom >noise; sync")
    b("pause", sandbox)
    change = b.push(sandbox)
    a.shell(f"mkdir -p kept; ln -sr sandboxes/{sandbox}/paused kept/{sandbox}")
    a("rm", sandbox)
    assert a.pull(change) == change
    assert MIB < change["moved_bytes"] <= 3 * MIB
    assert a.sh(sandbox, "md5sum noise") == b.sh(sandbox, "md5sum noise")

    a("snapshot", sandbox, "arrived")
    write_state(a, sandbox, "second")
    assert read_state(a, a.text("fork", sandbox)) == "second"
    a("rollback", sandbox, "arrived")
    assert read_state(a, sandbox) == "first"
    a("gc", "--verify")


@pytest.mark.parametrize("how", ["killed", "cut off"])
def test_a_broken_transfer_harms_neither_the_sandbox_nor_its_earlier_push(a, b, how):
    sandbox = a.text("create", "busybox")
    write_state(a, sandbox, "first")
    earlier = a.push(sandbox)
    write_state(a, sandbox, "second")
    for moment in ("PUT", "chunks/"), ("PUT", "sandboxes/"):
        a.break_off(("push", sandbox, a.url), moment, how)
        assert a.state(sandbox) == "running" and read_state(a, sandbox) == "second"

    b.break_off(("pull", earlier["url"]), ("GET", "chunks/"), how)
    assert b.json("ls", "--json") == []
    b.pull(earlier)
    assert read_state(b, sandbox) == "first"
    b("rm", sandbox)
    b.pull(a.push(sandbox))
    assert read_state(b, sandbox) == "second"
    for store in a, b:
        store("gc", "--verify")


def test_a_corrupt_chunk_makes_no_sandbox_and_the_pusher_mends_it(a, b, host):
    sandbox = a.text("create", "busybox")
    a.push(sandbox)
    write_state(a, sandbox, "first")
    a("pause", sandbox)
    before = host.bucket.list("chunks/")
    pushed = a.push(sandbox)
    key = min(host.bucket.list("chunks/").keys() - before)
    host.bucket.put(key, zstd(noise(1, 1)))
    assert f"{key} is corrupt" in b.fails("pull", pushed["url"])
    assert b.json("ls", "--json") == []
    assert a.json("push", "--json", "--verify", sandbox, a.url)["moved_chunks"] == 1
    b.pull(pushed)
    assert read_state(a, sandbox) == read_state(b, sandbox) == "first"


def test_a_running_sandbox_takes_its_attachments_and_leaves_its_secrets(a, b, host):
    value, name = secrets.token_hex(), "hidden.example.test"
    network = ("--secret", f"TOKEN@{name}", "--dns", f"127.0.0.1:{host.port}")
    flags = ("--attach", "static:/data", "--read-only", "--waive=landlock", *network)
    sandbox = a.text("create", *flags, "busybox", env={"TOKEN": value})
    a("port", sandbox, 8000)
    attached = a.sh(sandbox, "md5sum /data/hello; echo marker-$((6 * 7)) >/dev/shm/word")
    pushed = a.push(sandbox)
    assert a.state(sandbox) == "running"

    stored = [unzstd(host.bucket.get(key)) for key in host.bucket.list("chunks/")]
    stored += [field for _, field in remote_fields(host.bucket.get(f"sandboxes/{sandbox}"))]
    key = a.shell("sed -n '/BEGIN.*PRIVATE/{n;p}' authority.pem")
    assert any(b"marker-42" in each for each in stored) and len(key) > 40
    for private in value, key, name, a.path:
        assert not any(private.encode() in each for each in stored), private

    assert b"can reach nothing" in b("pull", pushed["url"]).stderr
    here, there = a.json("inspect", sandbox), b.json("inspect", sandbox)
    assert there["state"] == "paused" and there["jail"] != here["jail"]
    assert (there["attach"], there["scope"]) == (here["attach"], here["scope"])
    assert not any(there["network"].values())
    assert b.sh(sandbox, f"{DROP_CACHES}; md5sum /data/hello", *ROOT) == attached
    assert b.sh(sandbox, "cat /dev/shm/word; echo $TOKEN; ! touch /x", *ROOT) == "marker-42"

    b("net", sandbox, *network, env={"TOKEN": "another"})
    trusted = b.sh(sandbox, 'cat "$SSL_CERT_FILE"')
    for store in a, b:
        certificate = store.shell("sed -n '/BEGIN CERT/,/END CERT/p' authority.pem")
        assert (certificate in trusted) == (store is b)


def test_snapshots_keep_their_tree_and_their_chunks_through_compaction(a, b, host):
    sandbox = a.text("create", "busybox")
    for level in range(6):
        a.sh(sandbox, f"head -c 1M /dev/urandom >/dev/shm/{level}; echo {level} >{level}; sync")
        a("snapshot", "--sync", sandbox, f"level-{level}")
    early = a.push("level-5")
    b.pull(early)
    assert b.pull(early)["moved_chunks"] == 0
    for level in range(6, 18):
        a.sh(sandbox, f"head -c 8K /dev/urandom >/dev/shm/{level}; echo {level} >{level}; sync")
        a("snapshot", "--sync", sandbox, f"level-{level}")
    wait_until(lambda: a.layer_count("level-17") <= 16, "it has been compacted")
    late = a.push("level-17")
    assert late["moved_bytes"] < 2 * MIB and b.pull(late)["moved_bytes"] == late["moved_bytes"]

    everything = f"{DROP_CACHES}; cat /home/user/[0-9]* /dev/shm/* | md5sum"
    clone = b.text("create", "level-17")
    assert b.sh(clone, everything, *ROOT) == a.sh(sandbox, everything, *ROOT)
    b("rollback", clone, "level-5")
    assert b.sh(clone, "echo [0-9]*") == "0 1 2 3 4 5"
    b("gc", "--verify")

    assert "--replace" in a.fails("push", "--as=level-5", "level-4", a.url)
    assert "never change" in b.fails("pull", "--as=level-5", late["url"])
