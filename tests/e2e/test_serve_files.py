"""E2B's file calls through `vmm serve`: the Filesystem service, watches, /files and signed URLs."""

import base64
import contextlib
import gzip
import hashlib
import os
import time
from urllib.parse import urlencode

from harness import repeats, wait_until
from serve_rig import Reply, Server, as_user

MIB = 1 << 20
BOUNDARY = "b0undary"
FORM = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
ODD_NAMES = ["a b+c&d=e?#%.txt", "größe/日本語", 'quo"te', "new\nline", "-rf", "$(id);'", "~tilde"]


def fs(box, method, status=200, headers=None, **message):
    return box.rpc(f"filesystem.Filesystem/{method}", message, headers, status)


def url(path, **query):
    return "/files?" + urlencode({"path": path, **query})


def read(client, path, **query):
    reply = client.request("GET", url(path, **query))
    assert reply.status == 200, reply.body
    return reply.body


def form(*files):
    parts = []
    for name, content in files:
        escaped = name.replace('"', "%22").replace("\n", "%0A")
        head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="{escaped}"'
        parts.append(head.encode() + b"\r\n\r\n" + content + b"\r\n")
    return b"".join(parts) + f"--{BOUNDARY}--\r\n".encode()


def signed(box, path, operation, user="", expiry=None):
    text = ":".join([path, operation, user, box.token, *([str(expiry)] if expiry else [])])
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    query = {"signature": f"v1_{digest}", "username": user, "signature_expiration": expiry}
    return url(path, **{key: value for key, value in query.items() if value})


def open_upload(box, path, length):
    connection = box.server.connect()
    connection.putrequest("POST", url(path))
    for name, value in {**box.headers, "Content-Length": length}.items():
        connection.putheader(name, value)
    connection.endheaders()
    return connection


def workers(vmm, box):
    """How many processes the agent has for file requests."""
    return int(vmm.sh(box.id, "cat /proc/[0-9]*/comm | grep -cx $(cat /proc/1/comm)")) - 1


def test_entries_are_made_described_moved_and_removed(server, vmm):
    box = server.alice.create("busybox")
    made = fs(box, "MakeDir", path="a/./b/")["entry"]
    assert made.pop("modifiedTime").endswith("Z") and int(made.pop("size"))
    assert made == {
        "name": "b",
        "path": "/home/user/a/b",
        "type": "FILE_TYPE_DIRECTORY",
        "mode": 0o755,
        "permissions": "drwxr-xr-x",
        "owner": "user",
        "group": "user",
    }
    assert fs(box, "MakeDir", 409, path="~/a")["code"] == "already_exists"
    vmm.sh(box.id, "cd a; echo hi >f; ln -s f link; ln -s no dangling; mkfifo pipe; touch b/deep")
    fs(box, "MakeDir", 400, path="a/f")

    listed = {entry["name"]: entry for entry in fs(box, "ListDir", path="a", depth=1)["entries"]}
    assert list(listed) == ["b", "dangling", "f", "link", "pipe"]
    assert (listed["f"]["size"], listed["f"]["permissions"]) == ("3", "-rw-r--r--")
    link, dangling = listed["link"], listed["dangling"]
    assert link["isSymlink"] and "type" not in listed["pipe"]
    assert (link["type"], link["symlinkTarget"]) == ("FILE_TYPE_FILE", "/home/user/a/f")
    assert (dangling["type"], dangling["symlinkTarget"]) == ("FILE_TYPE_SYMLINK", "no")
    assert fs(box, "ListDir", path="a", depth=2)["entries"][1]["path"] == "/home/user/a/b/deep"
    fs(box, "ListDir", 400, path="a/f")
    # This one is too long to be held, so it streams.
    vmm.sh(box.id, "cd a/b; touch $(seq 400)")
    assert len(fs(box, "ListDir", path="a/b")["entries"]) == 401

    assert fs(box, "Stat", path="/")["entry"]["owner"] == "root"
    assert fs(box, "Stat", headers=as_user("root"), path="~")["entry"]["path"] == "/root"
    numbered = fs(box, "MakeDir", headers=as_user("4321"), path="/opt/x/y")["entry"]
    assert numbered["owner"] == "4321"
    assert "no user 'ghost'" in fs(box, "Stat", 401, as_user("ghost"), path="/")["message"]
    for missing in ("nothing", "a/f/below"):
        assert fs(box, "Stat", 404, path=missing)["code"] == "not_found"
    fs(box, "Stat", 400, path="x" * 5000)
    fs(box, "Stat", 400, path="/", follow=True)
    fs(box, "Stat", 401, {"X-Access-Token": "0" * 40}, path="/")

    assert fs(box, "Move", source="a/f", destination="c/d/g")["entry"]["path"] == "/home/user/c/d/g"
    fs(box, "Move", 404, source="a/f", destination="unmade/g")
    for path in ("a", "a", "c"):
        assert fs(box, "Remove", path=path) == {}
    for home in ("", "~"):
        fs(box, "Remove", 400, path=home)
    assert fs(box, "ListDir", path="~") == {"entries": []}


def test_files_go_in_and_out(server, vmm):
    box = server.alice.create("busybox")
    data = os.urandom(200_000) + f"\r\n--{BOUNDARY[:-1]}".encode()
    written = box("POST", url("/srv/new/data"), data, {"X-Metadata-Who": "a=b c"})
    assert written == [
        {"name": "data", "type": "file", "path": "/srv/new/data", "metadata": {"who": "a=b c"}}
    ]
    entry = fs(box, "Stat", path="/srv/new/data")["entry"]
    assert (entry["owner"], entry["metadata"]) == ("user", {"who": "a=b c"})
    reply = box.request("GET", url("/srv/new/data"), headers={"Accept-Encoding": "gzip"})
    assert reply.body == data and reply.headers["Content-Length"] == str(len(data))
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    # With a second name, it is written in place.
    vmm.sh(box.id, "ln /srv/new/data /srv/new/twin")
    assert "metadata" not in box("POST", url("/srv/new/data"), b"")[0]
    assert box.request("GET", url("/srv/new/twin")).headers["Content-Length"] == "0"
    assert read(box, "/proc/version").startswith(b"Linux")

    files = [("empty", b""), ("big", data), ("same", b"1"), ("same", b"2"), ("last", b"")]
    files[2:2] = [(name, name.encode()) for name in ODD_NAMES]
    written = box("POST", "/files", form(*files), FORM)
    assert [entry["path"] for entry in written] == [f"/home/user/{name}" for name, _ in files]
    for name, content in dict(files).items():
        assert read(box, name) == content
    bytewise = (bytes([byte]) for byte in form(("e", b""), ("f", b"\r\n-"), ("g", b"")))
    assert [entry["name"] for entry in box("POST", "/files", bytewise, FORM)] == ["e", "f", "g"]
    assert read(box, "f") == b"\r\n-"
    assert box("POST", url("named", username="root"), form(("x", b"1")), FORM)[0]["path"] == (
        "/root/named"
    )

    zipped = {"Content-Encoding": "gzip"}
    box("POST", url("kept"), gzip.compress(bytes(100_000)) + gzip.compress(b"end"), zipped)
    for body, headers in [
        (gzip.compress(data)[:-9], zipped),
        (b"plain", zipped),
        (b"x", {"Content-Encoding": "br"}),
        (b"x", {"X-Metadata-Long": "x" * 5000}),
        (form(("x", data))[:-20], FORM),
        (form(("x", b"1"), ("y", b"2")), FORM),
        (form(), FORM),
        (b"x", {"Content-Type": "multipart/form-data"}),
    ]:
        box("POST", url("kept"), body, headers, status=400)
    assert read(box, "kept") == bytes(100_000) + b"end"
    for method in ("GET", "POST"):
        box(method, url("/etc"), status=400)
        box(method, "/files", status=400)
        box(method, url("kept", username="ghost"), status=401)
        box(method, url("kept"), headers={"X-Access-Token": None}, status=401)
    box("GET", url("missing"), status=404)
    vmm.sh(box.id, "mount -t tmpfs -o size=64k full /srv", "--user", "root")
    box("POST", url("/srv/file"), bytes(MIB), status=507)
    assert fs(box, "ListDir", path="/srv") == {"entries": []}

    other, stranger = server.bob.create("busybox"), server.anonymous
    stranger("POST", signed(other, "kept", "write"), b"bob's")
    stranger("POST", signed(other, "", "write", "root"), form(("/any", b"1")), FORM)
    assert stranger.request("GET", signed(other, "kept", "read")).body == b"bob's"
    later, earlier = int(time.time()) + 3600, int(time.time()) - 5
    assert stranger.request("GET", signed(box, "same", "read", expiry=later)).body == b"2"
    expired = signed(box, "same", "read", expiry=earlier)
    assert "expired" in stranger("GET", expired, status=401)["message"]
    for wrong in (
        signed(box, "same", "write"),
        signed(box, "same", "read").replace("=same", "=kept"),
        signed(box, "same", "read") + "&username=root",
        expired.replace(str(earlier), str(later)),
        url("same", signature="v1_"),
        url("same"),
    ):
        stranger("GET", wrong, status=401)
    stranger("POST", signed(box, "same", "read"), b"3", status=401)
    other("GET", signed(box, "same", "read"), status=401)
    server.bob("DELETE", other.path)
    stranger("GET", signed(other, "kept", "read"), status=401)


def test_a_policy_that_withdraws_sudo_binds_file_calls(vmm):
    with Server(vmm, "--pids", 50) as server:
        box = server.alice.create("busybox")
        box("POST", url("/etc/mine"), b"x", status=403)
        box("POST", url("mine"), b"x")
        box("POST", url("/etc/mine", username="root"), b"x")


def test_changes_are_streamed_and_polled(server, vmm):
    box = server.alice.create("busybox")
    box("POST", url("w/old"), b"1")

    def poll(watcher):
        events = fs(box, "GetWatcherEvents", **watcher)["events"]
        return [(event["type"].removeprefix("EVENT_TYPE_"), event["name"]) for event in events]

    flat = fs(box, "CreateWatcher", path="w")
    deep = fs(box, "CreateWatcher", path="w/", recursive=True)
    watch = {"path": "w", "includeEntry": True}
    with box.stream("filesystem.Filesystem/WatchDir", watch) as stream:
        assert next(stream) == {"start": {}}
        box("POST", url("w/old"), b"22")
        event = next(stream)["filesystem"]
        assert (event["name"], event["entry"]["size"]) == ("old", "2")
    box("POST", url("w/new"), b"1")
    vmm.sh(box.id, "cd w; chmod 600 new; mv new moved; rm moved")
    expected = [("WRITE", "old"), ("CREATE", "new"), ("WRITE", "new"), ("CHMOD", "new")]
    expected += [("RENAME", "new"), ("CREATE", "moved"), ("REMOVE", "moved")]
    assert poll(flat) == poll(deep) == expected
    vmm.sh(box.id, "cd w; mkdir -p a/b/c; : >a/b/c/f")
    assert poll(flat) == [("CREATE", "a")]
    assert {("CREATE", path) for path in ("a", "a/b", "a/b/c", "a/b/c/f")} == set(poll(deep))
    vmm.sh(box.id, "cd w; mv a z; mv z/b/c ..; rm ../c/f")
    assert poll(deep)[:2] == [("RENAME", "a"), ("CREATE", "z")]
    vmm.sh(box.id, ": >w/z/b/in; : >c/out")
    assert poll(deep) == [("CREATE", "z/b/in")]
    assert fs(box, "RemoveWatcher", **deep) == {}
    fs(box, "GetWatcherEvents", 404, **deep)
    fs(box, "Remove", path="w")
    assert poll(flat)[-1] == ("REMOVE", ".")

    fs(box, "CreateWatcher", 404, path="w")
    fs(box, "CreateWatcher", 400, path="c/out")
    brief = {"Connect-Timeout-Ms": "1500", "Keepalive-Ping-Interval": "1"}
    with box.stream("filesystem.Filesystem/WatchDir", {"path": "c"}, headers=brief) as stream:
        assert all(message in ({"start": {}}, {"keepalive": {}}) for message in stream)
        assert stream.error["code"] == "deadline_exceeded"

    vmm.sh(box.id, "echo 0 >/proc/sys/fs/inotify/max_queued_events", "--user", "root")
    swamped = fs(box, "CreateWatcher", path="c")
    fs(box, "Move", source="c/out", destination="c/lost")
    assert "some were lost" in fs(box, "GetWatcherEvents", 429, **swamped)["message"]
    wait_until(lambda: workers(vmm, box) == 1, "only the one watcher's process is left")
    assert vmm.text("audit", box.id).count("watch") >= 5

    for _ in range(31):
        fs(box, "CreateWatcher", path="c")
    fs(box, "CreateWatcher", 429, path="c")
    held = server.descriptors()
    server.alice("DELETE", box.path)
    wait_until(lambda: server.descriptors() <= held - 32, "the watchers have ended")


def test_transfers_keep_memory_flat(server, vmm):
    box = server.alice.create("busybox")
    box("POST", url("old"), b"whole")
    size, piece = repeats(8, 1024) * MIB, os.urandom(MIB)
    before = server.rss(peak=True)

    with contextlib.closing(open_upload(box, "old", size)) as vanishing:
        vanishing.send(piece)
        wait_until(lambda: workers(vmm, box) == 1, "the write has begun")
    wait_until(lambda: workers(vmm, box) == 0, "the write has been given up")
    assert read(box, "old") == b"whole"
    assert len(fs(box, "ListDir", path="~")["entries"]) == 1

    with (
        contextlib.closing(box.send("GET", url("/dev/zero"))) as stalled,
        contextlib.closing(open_upload(box, "large", size)) as upload,
    ):
        for i in range(size // MIB):
            upload.send(piece)
            if i % 64 == 4:
                assert server.alice.ids() == [box.id] and read(box, "old") == b"whole"
        assert Reply(upload.getresponse()).status == 200
        with stalled.getresponse() as endless:
            assert endless.read(MIB) == bytes(MIB)
    assert fs(box, "Stat", path="large")["entry"]["size"] == str(size)
    assert vmm("exec", box.id, "--", "tail", "-c", 4096, "large").stdout == piece[-4096:]
    wait_until(lambda: workers(vmm, box) == 0, "the download has been given up")
    assert server.rss(peak=True) < before + 3 * MIB
