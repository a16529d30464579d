"""`vmm image pull`, from Debian's docker-registry on loopback. Only the last test needs KVM."""

import json
import os
import pty
import signal
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
from harness import GUESTS, PATIENCE, Vmm, wait_until
from image_files import MIB, Store, file, noise, tar_of
from oci_images import (
    ARCH,
    FOREIGN_ARCH,
    Layout,
    assert_same_tree,
    for_platform,
    sample_layers,
    umoci_tree,
)
from registry_tools import (
    HTPASSWD,
    PASSWORD,
    REFRESH_TOKEN,
    REMOTE,
    USER,
    Certificate,
    Server,
    basic,
    docker_registry,
    environment_without_proxies,
    push,
    token_rule,
)

native = pytest.mark.native
# Waits between attempts shrink, and with them the time that counts as a stall: 3 s.
HASTY = {"VMM_DEADLINE_SCALE": "0.1"}
BASE = tar_of(file("base", noise(MIB)))


class Hub:
    """An open registry. The others serve its storage."""

    def __init__(self, folder, host):
        self.folder, self.host = folder, host
        self.layout = Layout(folder / "layout")

    def publish(self, descriptor, name, *flags):
        tag = f"tag{len(self.layout.tagged)}"
        source = f"oci:{self.layout.tag(descriptor, tag)}:{tag}"
        push(source, f"{self.host}/{name}", self.folder, *flags)
        return tag

    def publish_on_base(self, marker, name):
        image = self.layout.image(BASE, tar_of(file(marker)))
        self.publish(image, name)
        return image


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with docker_registry(folder / "open", folder / "storage") as host:
        yield Hub(folder, host)


@pytest.fixture(scope="module")
def app(hub):
    """The descriptor of team/app:1."""
    return hub.publish_on_base("one", "team/app:1")


@pytest.fixture(scope="module")
def base_digest(hub, app):
    return hub.layout.read(app)["layers"][0]["digest"]


@pytest.fixture(scope="module")
def certificate(hub):
    return Certificate(hub.folder)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Server(*arguments))


class Puller(Vmm):
    """A new store, and a Docker configuration of its own."""

    def __init__(self, folder):
        super().__init__(folder / "store")
        self.config = folder / "config.json"
        self.env = environment_without_proxies()
        self.env |= {"VMM_HOME": str(self.home), "DOCKER_CONFIG": str(folder)}
        self("image", "ls")

    def pull(self, *operands, **options):
        assert self.text("image", "pull", *operands, **options) == operands[-1]

    def refusal(self, *operands, command=("image", "pull"), **options):
        before = self.files()
        done = self(*command, *operands, status=125, **options)
        assert (self.files(), done.stdout) == (before, b"")
        return done.stderr.decode().splitlines()[-1]

    def log_in(self, key, **entry):
        self.config.write_text(json.dumps({"auths": {key: entry}}))

    def names(self):
        return {image["name"] for image in self.json("image", "ls", "--json")}

    def newest(self):
        return Store(self.home).newest_image()

    def blobs(self):
        return {path.stat().st_ino for path in self.home.glob("blobs/*")}


@pytest.fixture
def user(tmp_path):
    return Puller(tmp_path)


@native
def test_the_tree_is_umocis_in_each_format(hub, user):
    image = hub.layout.image(*sample_layers())
    expected = umoci_tree(hub.layout.path, hub.publish(image, "sample"))
    hub.publish(image, "sample:docker", "--format=v2s2")
    hub.publish(hub.layout.image(*sample_layers(), compressions=("zstd",)), "packed:zstd")
    for name in "sample", "sample:docker", "packed:zstd":
        user.pull(f"{hub.host}/{name}")
        assert_same_tree(user.newest(), expected)


@native
def test_an_index_gives_this_hosts_image(hub, user):
    entries = [
        for_platform(hub.layout.image(tar_of(file(arch)), arch=arch), arch)
        for arch in (FOREIGN_ARCH, ARCH)
    ]
    index = hub.layout.index(*entries)
    hub.publish(index, "multi:oci", "--preserve-digests")
    hub.publish(index, "multi:docker", "--format=v2s2")
    for version in ":oci", ":docker", f":moved@{index['digest']}":
        user.pull(f"{hub.host}/multi{version}", f"mine{version}")
        assert user.newest().names("/") == {ARCH}
    hub.publish(hub.layout.index(entries[0]), "multi:foreign")
    for version in ":foreign", f"@{entries[0]['digest']}":
        line = user.refusal(f"{hub.host}/multi{version}")
        assert f"wrong architecture: it is for linux/{FOREIGN_ARCH}" in line


@native
def test_layers_are_fetched_once_and_freed_with_their_last_image(
    hub, app, base_digest, user, serve
):
    front = serve(lambda request: request.relay(hub.host))
    first, moving = f"{front.host}/team/app:1", f"{front.host}/team/app:moving"
    user.pull(first)
    files = user.files()
    assert b"up to date" in user("image", "pull", first).stderr
    assert user.files() == files
    for marker in "two", "three":
        hub.publish_on_base(marker, "team/app:moving")
        user.pull(moving)
        assert (user.newest().names("/"), len(user.blobs())) == ({"base", marker}, 3)
    assert (len(front.headers_of(base_digest)), user.names()) == (1, {first, moving})

    user("image", "rm", first)
    user("gc", "--verify")
    (cached,) = user.home.glob(f"blobs/*{base_digest}")
    cached.write_bytes(bytes(cached.stat().st_size))
    user.pull(first)
    assert len(front.headers_of(base_digest)) == 2
    user("image", "rm", first, moving)
    assert not [path for path in user.files() if "/" in path]


@native
def test_pulls_at_once_share_one_download(hub, base_digest, user, serve):
    front = serve(lambda request: request.relay(hub.host))
    pulls = [user.spawn("image", "pull", f"{front.host}/team/app:1") for _ in range(4)]
    for pull in pulls:
        _, errors = pull.communicate(timeout=PATIENCE)
        assert pull.returncode == 0, errors
    assert len(front.headers_of(base_digest)) == len(list(user.home.glob("manifests/*"))) == 1


@native
def test_layers_come_in_parallel_under_progress_bars(hub, app, user, serve):
    layers = [layer["digest"] for layer in hub.layout.read(app)["layers"]]
    seen = threading.Event()

    def hold_layers(request):
        if request.path.endswith(tuple(layers)):
            seen.wait(PATIENCE)
        request.relay(hub.host)

    front = serve(hold_layers)
    screen, terminal = pty.openpty()
    with user.spawn("image", "pull", f"{front.host}/team/app:1", stderr=terminal) as pull:
        os.close(terminal)
        shown = b""
        while b"0 of 2 layers [-----] [-----]" not in shown:
            shown += os.read(screen, 1000)
        wait_until(lambda: all(map(front.headers_of, layers)), "both layers are asked for")
        seen.set()
        pull.communicate(timeout=PATIENCE)
    os.close(screen)
    assert pull.returncode == 0


@native
def test_a_killed_pull_leaves_nothing(hub, base_digest, user, serve):
    front = serve(lambda r: r.await_hang_up() if base_digest in r.path else r.relay(hub.host))
    before = user.files()
    with user.spawn("image", "pull", f"{front.host}/team/app:1") as pull:
        wait_until(lambda: front.headers_of(base_digest), "the layer is asked for")
        pull.send_signal(signal.SIGKILL)
    user("gc")
    assert user.files() == before


@native
def test_a_download_survives_faults_and_resumes(hub, base_digest, user, serve):
    def stall(request):
        request.answer(*request.ask(hub.host), stop_after=100000)
        request.await_hang_up()

    faults = [
        lambda request: request.answer(503, b"busy" * 5000),
        lambda request: request.answer(429, headers={"Retry-After": 1}),
        lambda request: request.answer(*request.ask(hub.host), stop_after=300000),
        lambda request: request.answer(*request.ask(hub.host, ["Range"]), stop_after=400000),
        stall,
    ]

    def rule(request):
        faults.pop(0)(request) if faults and base_digest in request.path else request.relay(
            hub.host
        )

    front = serve(rule)
    user.pull(f"{front.host}/team/app:1", env=HASTY)
    ranges = [headers["Range"] for headers in front.headers_of(base_digest)]
    assert ranges == [None, None, None, "bytes=300000-", "bytes=400000-", "bytes=500000-"]
    assert user.newest().read("base") == noise(MIB)


def send_without_end(request, *_):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while True:
        request.wfile.write(bytes(65536))


def declare_too_much(request, status, body, headers):
    manifest = json.loads(body)
    for layer in manifest["layers"]:
        layer["size"] = 100 << 30
    request.answer(status, json.dumps(manifest).encode(), headers)


FAULTS = {
    "wrong digest": ("layer", lambda r, status, body, _: r.answer(status, body[::-1])),
    "cut off": ("layer", lambda r, *answer: r.answer(*answer, stop_after=1000)),
    "more than the": ("layer", send_without_end),
    "answered HTTP 502": ("layer", lambda r, *_: r.answer(502)),
    "without end": ("layer", lambda r, *_: r.answer(307, headers={"Location": r.path})),
    "not a valid HTTP URL": ("layer", lambda r, *_: r.answer(307, headers={"Location": "x:/y"})),
    "more than the 4194304": ("manifest", send_without_end),
    "exceeds the limit of 128": ("manifest", declare_too_much),
    "not valid JSON": ("manifest", lambda r, *_: r.answer(200, b"<html>")),
}


@native
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_changes_nothing(hub, base_digest, user, serve, message):
    target, fault = FAULTS[message]
    part = base_digest if target == "layer" else "/manifests/"
    front = serve(lambda r: fault(r, *r.ask(hub.host)) if part in r.path else r.relay(hub.host))
    user("image", "import", "-", "app", input=BASE)
    assert message in user.refusal(f"{front.host}/team/app:1", "app", env=HASTY)


@native
def test_mistakes_are_named(hub, app, user, serve):
    assert "manifest unknown" in user.refusal(f"{hub.host}/team/app:absent")
    assert "lower-case" in user.refusal(f"{hub.host}/Team/app")
    assert "not a valid image name" in user.refusal(f"{hub.host}/team/app:1", "../app")
    assert "manifest unknown" in user.refusal(f"{hub.host}/absent", command=["create"])
    assert "absent:latest" in user.refusal("absent", command=["create"])
    user.pull(f"{hub.host}/team/app:1", "a/../../b")
    assert (user.names(), len(list(user.home.glob("images/*")))) == ({"a/../../b"}, 1)

    def swap_manifest(request):
        request.path = "/v2/team/app/manifests/1"
        request.relay(hub.host)

    pinned = f"{serve(swap_manifest).host}/team/app@sha256:{'0' * 64}"
    assert "wrong digest" in user.refusal(pinned)


@native
@pytest.mark.parametrize("command", ["create", "pool"])
def test_a_missing_source_is_pulled_and_then_used(hub, app, user, command):
    reference = f"{hub.host}/team/app:1"
    done = user(command, "--cpus", 9999, reference, status=125)
    assert b"--cpus must be" in done.stderr
    assert (done.stdout, user.names()) == (b"", {reference})


@native
@pytest.mark.soak
def test_too_many_files_change_nothing(hub, user):
    many = tar_of(*(file(f"{number}/" + "d/" * 250 + "f") for number in range(8000)))
    hub.publish(hub.layout.image(many), "many")
    assert "limit of 2000000 files" in user.refusal(f"{hub.host}/many")


@native
def test_basic_authentication_over_tls(hub, app, certificate, user, tmp_path):
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    with docker_registry(tmp_path / "basic", hub.folder / "storage", auth, certificate) as host:
        reference = f"{host}/team/app:1"
        assert "SSL_CERT_FILE" in user.refusal(reference)
        user.env["SSL_CERT_FILE"] = str(certificate.path)
        assert f"docker login {host}" in user.refusal(reference)
        user.log_in(host, auth=basic(password="wrong"))
        assert "refused the credentials" in user.refusal(reference)
        user.log_in(host, auth="a\r\nX-Injected: b")
        assert "base64" in user.refusal(reference)
        user.config.write_text('{"auths": secret')
        assert user.refusal(reference).endswith("config.json: line 1 is not valid JSON")

        user.log_in(f"https://{host}/v1/", username=USER, password=PASSWORD)
        user.pull(reference)
        text = json.dumps({"Auths": {host: {"auth": f" {basic()}\n"}}}, indent=2)
        (tmp_path / ".docker").mkdir()
        for encoding in "utf-8-sig", "utf-16":
            (tmp_path / ".docker/config.json").write_text(text, encoding, newline="\r\n")
            user.pull(reference, env={"DOCKER_CONFIG": "", "HOME": str(tmp_path)})


@pytest.fixture(scope="module")
def guarded(hub, app, certificate):
    """A registry that wants tokens, and the server that gives them."""
    with Server(token_rule(certificate)) as tokens:
        settings = {"realm": f"http://{tokens.host}/token", "service": "a b", "issuer": "test"}
        auth = {"token": settings | {"rootcertbundle": str(certificate.path)}}
        with docker_registry(hub.folder / "guarded", hub.folder / "storage", auth) as host:
            yield host, tokens


@native
def test_token_authentication(hub, app, guarded, user):
    host, tokens = guarded
    hub.publish(app, "public/app")
    user.config.write_text('{"credsStore": "absent"}')
    tokens.requests.clear()
    user.pull(f"{host}/public/app")
    assert len(tokens.requests) == 1

    reference = f"{host}/team/app:1"
    assert "cannot run docker-credential-absent" in user.refusal(reference)
    user.config.unlink()
    assert "wants credentials" in user.refusal(reference)
    for entry in {"auth": basic(password="wrong")}, {"identitytoken": "wrong"}:
        user.log_in(host, **entry)
        assert "refused the credentials" in user.refusal(reference)
    for entry in {"auth": basic()}, {"auth": basic(password=""), "identitytoken": REFRESH_TOKEN}:
        user.log_in(host, **entry)
        user.pull(reference)


@native
def test_credential_helpers(guarded, user, tmp_path):
    host, _ = guarded
    answers = {
        "password": (json.dumps({"Username": USER, "Secret": PASSWORD}), 0),
        "token; x": (json.dumps({"Username": "<token>", "Secret": REFRESH_TOKEN}), 0),
        "empty": ("credentials not found in native keychain", 1),
        "locked": ("the keychain is locked", 1),
    }
    for name, (answer, status) in answers.items():
        helper = tmp_path / f"docker-credential-{name}"
        check = f'[ "$1 $(cat)" = "get {host}" ] || exit 2'
        helper.write_text(f"#!/bin/sh\n{check}\nprintf %s '{answer}'\nexit {status}\n")
        helper.chmod(0o755)
    user.env["PATH"] += f":{tmp_path}"
    for config in (
        {"credsStore": "password", "auths": {host: {}}},
        {"credsStore": "locked", "credHelpers": {host: "token; x"}},
        {"credsStore": "empty", "auths": {host: {"auth": basic()}}},
    ):
        user.config.write_text(json.dumps(config))
        user.pull(f"{host}/team/app:1")
    user.config.write_text('{"credsStore": "locked"}')
    assert "the keychain is locked" in user.refusal(f"{host}/team/app:1")


@native
def test_credentials_stay_behind_at_a_redirect(hub, guarded, base_digest, user, serve):
    host, tokens = guarded
    storage = serve(lambda request: request.relay(hub.host))
    visits = Counter()

    def rule(request):
        visits[request.path] += 1
        if base_digest in request.path and visits[request.path] == 1:  # the token expires
            request.answer(*request.ask(host, ["Authorization"]))
        elif "/blobs/" in request.path:
            request.answer(307, headers={"Location": f"http://{storage.host}{request.path}"})
        elif "?" in request.path:
            request.relay(host)
        else:
            request.answer(302, headers={"Location": "?same-origin"})

    front = serve(rule)
    user.log_in(front.host, auth=basic())
    tokens.requests.clear()
    user.pull(f"{front.host}/team/app:1")
    assert [headers["Authorization"] for headers in storage.headers_of("/")] == [None] * 3
    assert len(tokens.requests) == 2


@native
def test_plain_http_is_only_for_loopback(hub, app, certificate, user, serve):
    user.env["SSL_CERT_FILE"] = str(certificate.path)
    plain = serve(lambda request: request.relay(hub.host))
    remote = f"{REMOTE}:{plain.server_port}"
    assert "only for a loopback" in user.refusal(f"{remote}/team/app:1")

    def redirect(to):
        return lambda request: request.answer(307, headers={"Location": f"http://{to}/"})

    def challenge(to):
        header = {"WWW-Authenticate": f'Bearer realm="http://{to}/"'}
        return lambda request: request.answer(401, headers=header)

    for host in (
        serve(redirect(remote)).host,
        serve(challenge(remote)).host,
        serve(redirect(plain.host), certificate).host,
        f"{REMOTE}:{serve(challenge(plain.host), certificate).server_port}",
    ):
        assert "refusing plain HTTP" in user.refusal(f"{host}/team/app:1")
    assert not plain.requests


@native
def test_a_proxy_serves_all_but_loopback(hub, app, certificate, user, serve):
    secure = serve(lambda request: request.relay(hub.host), certificate)
    proxy = serve(lambda request: request.tunnel(secure.host))
    remote = f"{REMOTE}:{secure.server_port}"
    user.env["SSL_CERT_FILE"] = str(certificate.path)
    user.env |= dict.fromkeys(("HTTPS_PROXY", "http_proxy"), f"http://{proxy.host}")
    user.pull(f"{hub.host}/team/app:1")
    user.pull(f"{remote}/team/app:1", env={"NO_PROXY": REMOTE})
    assert not proxy.requests
    user.pull(f"{remote}/team/app:1")
    assert {path for path, _ in proxy.requests} == {remote}


def test_run_pulls_what_it_lacks(vmm, tmp_path, serve):
    layout = Layout(tmp_path / "layout")
    program = file("hello", (GUESTS / "hello").read_bytes(), mode=0o755)
    image = layout.image(tar_of(program), Cmd=["/hello"])

    def serve_layout(request):  # docker-registry and skopeo are slow to start in the lab
        version = request.path.rsplit("/", 1)[1]
        blob = image if version == "1" else {"digest": version}
        request.answer(200, layout.blob_path(blob).read_bytes())

    front = serve(serve_layout)
    reference = f"{front.host}/team/hello:1"
    try:
        assert vmm("run", reference).stdout == b"hello\n"
        templates = set(vmm.home.glob("templates/*"))
        vmm("image", "pull", reference)
        front.requests.clear()
        vmm("pool", reference)
        assert vmm("run", reference, "--", "/hello").stdout == b"hello\n"
        (pool,) = vmm.json("pool", "ls", "--json")
        assert (pool["from"], pool["claims"]) == (reference, 1)
        assert set(vmm.home.glob("templates/*")) == templates
        vmm("image", "rm", reference)
        assert "no image or snapshot" in vmm.json("pool", "ls", "--json")[0]["error"]
        assert not front.requests
    finally:
        vmm("pool", "rm", reference, status=None)
        vmm("image", "rm", reference, status=None)
