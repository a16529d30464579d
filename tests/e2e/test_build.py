"""`vmm image build`, and what an image's configuration does to the commands that run in it."""

import secrets
import struct
import subprocess

import pytest
from harness import SOAK
from jail_tools import Wrapped, trail
from mock_namespaces import DNS_V4
from network_tools import hello, hint
from snapshot_tools import ROOT, field_of, layers_of

TAG_DISK_MAP = 19
PAGE = 4096
ZEROS = 0xFFFFFFFF
WHO = "echo $(id -u) $(id -G) $PWD $HOME $A $B"
ADA = "--run", "chown ada /home/ada", "--user", "ada"  # the base's /home/ada is root's
START = "sleep 1; echo $$ $(id -un) $A $PWD >/tmp/warm; exec sleep 6000"
WARM = "--start", START, "--ready", "test -s /tmp/warm"
ALIVE = "read pid rest </tmp/warm && kill -0 $pid && echo $rest"


@pytest.fixture
def store(vmm):
    """The shared one, whose images have been booted already."""
    yield vmm
    for name in "app", "other", "next":
        vmm("image", "rm", name, status=None)


def build(vmm, name, *steps, base="busybox", **options):
    """Its stderr."""
    done = vmm("image", "build", name, "--from", base, *steps, **options)
    assert done.stdout.decode() == (f"{name}\n" if done.returncode == 0 else "")
    return done.stderr.decode()


def run(vmm, image, script, *flags):
    return vmm.text("run", *flags, image, "--", "sh", "-c", script)


def image_id(vmm, name):
    return (vmm.home / "images" / name).resolve().name


def templates(vmm):
    return {path.name for path in (vmm.home / "templates").iterdir()}


def write_disk(vmm, name, path):
    """Puts an image's disk together, and yields the data of each extent."""
    manifest = (vmm.home / "images" / name).read_bytes()
    layers = layers_of(manifest)
    with path.open("wb") as disk:
        for count, layer, page in struct.iter_unpack("<III", field_of(manifest, TAG_DISK_MAP)):
            if layer == ZEROS:
                disk.seek(count * PAGE, 1)
                continue
            with (vmm.home / "layers" / layers[layer]).open("rb") as file:
                file.seek(page * PAGE)
                disk.write(data := file.read(count * PAGE))
                yield data
        disk.truncate()


def test_a_static_binary_runs_alone_as_its_images_command(store):
    assert "no ENTRYPOINT or CMD" in store.fails("run", "static")
    build(store, "app", "--cmd", "/hello", base="static")
    assert store.text("run", "app") == "hello"
    shell = store("run", "app", "--", "sh", "-c", "true", status=127)
    assert shell.stderr == b"vmm: sh: command not found\n"
    failure = build(store, "app", "--run", "true", base="static", status=125)
    assert "status 127: /bin/sh: command not found" in failure


def test_a_request_beats_the_image_which_beats_the_default(store, tmp_path):
    steps = "--env", "A=image", "--env", "B=kept", *ADA, "--workdir", "/srv/app"
    entrypoint = "--entrypoint", "env", "--entrypoint", "C=entry"
    build(store, "app", *steps, *entrypoint, "--cmd", "sh", "--cmd", "-c", "--cmd", "echo $C")
    sandbox = store.text("create", "app")
    assert store.sh(sandbox, WHO) == "1200 1200 50 /srv/app /home/ada image kept"
    flags = "--user", "4242", "--cwd", "..", "--env", "A=request"
    assert store.sh(sandbox, WHO, *flags) == "4242 4242 /srv / request kept"
    assert "no user 'ghost'" in store.fails("exec", "--user", "ghost", sandbox, "--", "id")
    assert store.sh(sandbox, "echo ${C-exec has no entry point}") == "exec has no entry point"

    (tmp_path / "note").write_text("text")
    store("cp", tmp_path / "note", f"{sandbox}:note")
    assert store.sh(sandbox, "stat -c %U /srv/app /srv/app/note").split() == ["ada", "ada"]

    store("snapshot", sandbox, "saved")
    assert store.text("run", "--name", "audited", "saved") == "entry"
    (event,) = trail(store, "audited", "exec")
    assert (event["argv"], event["user"]) == (["env", "C=entry", "sh", "-c", "echo $C"], "ada")
    assert run(store, "app", "echo $C $A") == "entry image"
    assert store.text("run", "--entrypoint", "pwd", "app") == "/srv/app"
    assert run(store, "app", "echo ${C-cleared}", "--entrypoint", "") == "cleared"
    assert "no command" in store.fails("run", "--entrypoint", "", "app")

    script = "touch ~/new && ! touch new 2>&- && ! sh -c 'echo >note' 2>&- && echo confined"
    assert run(store, "saved", script, "--read-only") == "confined"
    script = "touch new && ! sh -c 'echo >note' 2>&- && echo protected"
    assert run(store, "saved", script, "--protect", "note") == "protected"


def test_an_images_unknown_user_never_becomes_root(store):
    build(store, "app", "--user", "ghost")
    assert "no user 'ghost'" in store.fails("run", "app", "--", "id")
    assert run(store, "app", "id -u", *ROOT) == "0"
    assert "no user 'ghost'" in build(store, "next", "--run", "id", base="app", status=125)


def test_a_changed_step_runs_again_with_those_after_it(store, tmp_path):
    tree = tmp_path / "tree"
    (tree / "sub").mkdir(parents=True)
    (tree / "sub/file").write_text("one")
    (tree / "link").symlink_to("sub/file")
    first = "--run", "echo ran first $(id -u); sleep 600 & echo gone >/gone; sync; rm /gone"
    copy = "--workdir", "/app", "--chown", "ada", "--chmod", "640", "--copy", f"{tree}:in"
    last = "--user", "ada", "--run", "! pidof sleep && echo ran last $(id -u) $(cat in/link)"
    steps = *first, *copy, *last, "--user", ""

    def ran(*words, name="app"):
        """What ran in a build that a last step stops, which spares it a boot."""
        log = build(store, name, *words, "--run", "exit 3", status=125)
        assert log.endswith(": --run exit 3: it ended with status 3\n")
        return [line for line in log.splitlines() if line.startswith("ran ")]

    log = build(store, "app", *steps)
    assert "ran first 0\n" in log and "ran last 1200 one\n" in log
    built, booted = image_id(store, "app"), templates(store)
    listing = run(store, "app", "id -un; stat -c %U:%a in; pwd").split()
    assert listing == ["user", "ada:750", "/app"]
    assert store.json("snapshot", "ls", "--json") == store.json("ls", "--json") == []
    (tree / "sub/file").touch()
    assert build(store, "app", *steps).count("(cached)") == 4
    assert (image_id(store, "app"), templates(store)) == (built, booted)

    assert ran(*steps, name="other") == []
    assert ran(*first, *copy, "--rerun", *last) == ["ran last 1200 one"]
    (tree / "sub/file").write_text("two")
    assert ran(*steps) == ["ran last 1200 two"]
    assert ran(*first, "--no-cache") == ["ran first 0"]
    assert image_id(store, "app") == built

    store("gc")
    assert not list((store.home / "builds").iterdir())
    assert run(store, "app", "cat in/link", *ROOT) == "one"
    assert not any(b"gone\n\0" in data for data in write_disk(store, "app", tmp_path / "disk"))
    subprocess.run(["e2fsck", "-fn", tmp_path / "disk"], check=True)
    with (tmp_path / "disk").open("rb") as disk:
        assert disk.read(2048)[1024 + 58] == 1, "the superblock's state is not 'clean'"


def test_every_new_sandbox_has_the_warmed_process(store):
    build(store, "app", "--env", "A=a", *WARM)
    booted = templates(store)
    assert [run(store, "app", ALIVE) for _ in range(2)] == ["user a /home/user"] * 2
    assert templates(store) == booted
    built = image_id(store, "app")
    broken = "--start", "echo oops >&2; exit 4", "--ready", "false"
    assert "start command ended with status 4: oops" in build(store, "app", *broken, status=125)
    assert image_id(store, "app") == built


@pytest.mark.soak
def test_a_derived_image_inherits_the_warmed_process(store):
    build(store, "app", *WARM)
    # Its steps have no such process, which would leave its files in the image.
    build(store, "next", "--run", "! test -e /tmp/warm", "--env", "A=b", base="app")
    sandbox = store.json("inspect", store.text("create", "next"))
    assert store.sh(sandbox["id"], ALIVE) == "user b /home/user"
    assert sandbox["disk_bytes"] == 8 << 30


@pytest.mark.soak
def test_other_machines_are_warmed_too_and_readiness_has_a_deadline(store):
    build(store, "app", *ADA, "--workdir", "/app", *WARM)
    assert run(store, "app", f"touch ~/new && {ALIVE}", "--read-only") == "ada /app"
    never = "--ready", "echo not yet; false", "--ready-timeout", "2s"
    failure = build(store, "next", *never, base="app", status=125)
    assert "not ready within 2s" in failure and "not yet" in failure


@pytest.mark.soak
def test_a_step_reaches_only_what_is_allowed_and_leaves_no_secret(store, world, tmp_path):
    def fetch(host):
        return "--run", f'curl -sS -H "Authorization: $TOKEN" https://{host}'

    near = Wrapped(store, *world.prefix)
    value = secrets.token_hex(16)
    closed = build(near, "app", *fetch("api.test"), base="devel", status=125)
    assert "--run curl" in closed and not world.requests

    flags = "--dns", DNS_V4, "--secret", "TOKEN@api.test", "--ca", world.ca, *fetch("api.test")
    # curl reads all its roots between connecting and its hello, which the gateway times.
    options = {"base": "devel", "env": {"TOKEN": value, "VMM_DEADLINE_SCALE": "10"}}
    log = build(near, "app", *flags, *fetch("other.test"), status=125, **options)
    assert hello("api.test") in log and hint("other.test") in log
    assert [request.headers["authorization"] for request in world.requests] == [value]

    links = "ln -s /usr/local/share/ca-certificates/vmm-sandbox.crt /etc/ssl/certs/vmm-sandbox.pem"
    warm = "--start", "curl -sS http://other.test >/run/lock/got", "--allow", "other.test"
    build(near, "app", *flags, "--run", links, *warm, "--ready", "test -s /run/lock/got", **options)
    line = (store.home / "authority.pem").read_text().split("CERTIFICATE-----\n")[1][:64]
    search = f"grep -rlF '{line}' /etc/ssl /usr/local/share; ls /etc/ssl/certs | grep vmm"
    found = run(store, "app", f"{search}; echo ${{TOKEN-none}}; cat /run/lock/got")
    assert found.splitlines() == ["none", hello("other.test")]
    if SOAK:  # it reads the whole image
        disk = write_disk(store, "app", tmp_path / "disk")
        assert not any(line.encode() in data for data in disk)
    store("image", "rm", "app")
    assert not (store.home / "builds/app").exists()


@pytest.mark.native
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "add --from IMAGE"),
        (["--from", "absent"], "there is no image absent"),
        (["--from", "static", "--copy", "/absent:/x"], "cannot read /absent"),
        (["--from", "static", "--chmod", "rwx", "--copy", ".:/x"], "an octal mode"),
        (["--from", "static", "--copy", ".:/x", "--chown", "ada"], "for the next --copy"),
        (["--from", "static", "--run", "true", "--ready", "true"], "add --start"),
        (["--from", "static", "--interpreter", "--start", "true"], "leave out --start"),
        (["--from", "static", "--env", "=x"], "NAME=value"),
        (["--from", "static", "--rerun=yes"], "takes no value"),
    ],
)
def test_a_mistake_is_found_before_any_step_runs(own_store, words, message):
    before = own_store.files()
    assert message in own_store.fails("image", "build", "app", *words)
    assert own_store.files() - {"builds"} == before
