"""The bucket's client against a real store, through tests/tools/s3_call.c."""

import contextlib
import errno
import json
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
from harness import GUESTS, PATIENCE, repeats, wait_until

pytestmark = pytest.mark.native
NO_KEY = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture
def connect(bucket):
    """Starts a client. What it returns makes one call, and checks for the errno `fails`."""

    def start(url=bucket.url, patience=PATIENCE, **variables):
        command = [GUESTS / "s3-call", url, str(patience * 1000)]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = bucket.env | {name: str(value) for name, value in variables.items()}
        process = stack.enter_context(subprocess.Popen(command, env=env, text=True, **streams))

        def call(*words, fails=0):
            print(json.dumps(words), file=process.stdin, flush=True)
            result = json.loads(process.stdout.readline())
            assert result["errno"] == fails, result["error"]
            return result

        call.process = process
        return call

    with contextlib.ExitStack() as stack:
        yield start


def refusal(code, more=""):
    return f"<Error><Code>{code}</Code>{more}</Error>"


def test_objects_are_written_read_and_deleted_over_one_connection(connect, bucket):
    call = connect()
    for body in "", "x" * 1_500_000:
        etag = call("put", "a/key", body)["etag"]
        assert bucket.get("a/key") == body.encode()
        assert call("get", "a/key")["body"] == body
        assert (head := call("head", "a/key"))["etag"] == etag
        assert head["bytes"] == len(body)
    process = Path(f"/proc/{call.process.pid}")
    ours = {line.split()[9] for line in (process / "net/tcp").read_text().splitlines()}
    (fd,) = (fd for fd in (process / "fd").iterdir() if str(fd.readlink())[8:-1] in ours)
    flags = (process / "fdinfo" / fd.name).read_text().split()[3]
    assert int(flags, 8) & socket.SOCK_CLOEXEC
    bucket.put("a/key", bytes(3 << 20))
    call("get", "a/key", fails=errno.EFBIG)
    for verb, code in ("delete", 0), ("delete", 0), ("get", errno.ENOENT), ("head", errno.ENOENT):
        call(verb, "a/key", fails=code)


def test_an_odd_key_stays_a_key_of_its_own(connect, bucket):
    names = "a", "a%2F", "a%b", "b/", "c//b", "d/./b", "e/../../fleet", "[::1]:5%a+b@c", "z" * 200
    keys, call = [f"images/{name}" for name in names], connect(f"{bucket.url}/a b&é")
    for key in keys:
        call("put", key, key)
    assert [call("get", key)["body"] for key in keys] == keys
    assert sorted(key for key, *_ in call("list", "")["keys"]) == sorted(keys)


def test_a_listing_spans_pages_and_tells_ages(connect, bucket):
    call, keys = connect(), [f"many/{n // 100:02}/{n:04}" for n in range(repeats(1010, 5010))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: bucket.put(key, b""), [*keys, "many-more"]))
    assert [key for key, *_ in call("list", "many/")["keys"]] == keys
    assert [key for key, *_ in call("list", "many/", keys[4])["keys"]] == keys[5:]
    wait_until(lambda: call("head", keys[0])["age"], "it is a second old")
    assert 1 <= call("list", keys[0])["keys"][0][2] < 5 * PATIENCE


def test_conditions_hold_and_a_store_that_ignores_one_is_refused(connect, bucket):
    call = connect()
    first = call("put", "k", "1", "*")["etag"]
    call("put", "k", "2", "*", fails=errno.ESTALE)
    call("put", "k", "3", first)
    call("put", "k", "4", first, fails=errno.ESTALE)
    call("put", "k", "5", "", fails=errno.ENOTSUP)
    call("put", "absent", "6", first, fails=errno.ESTALE)
    call("check")
    for nth, header in (2, "If-None-Match"), (4, "If-Match"):
        bucket.relay.answer("PUT", status=200, nth=nth)
        assert header in call("check", fails=errno.ENOTSUP)["error"]
    assert list(bucket.list()) == ["k"]
    assert bucket.get("k") == b"3"


def test_the_store_lets_one_of_several_writers_win(bucket):
    """SeaweedFS makes each loser wait a second, so many keys are fought over at once."""
    writers = repeats(2, 3)

    def fight(key, condition):
        barrier = threading.Barrier(writers)

        def write(n):
            barrier.wait()
            return bucket.request("PUT", key, f"{condition} {n}".encode(), condition)

        with ThreadPoolExecutor(writers) as pool:
            replies = list(pool.map(write, range(writers)))
        statuses = [reply.status for reply in replies]
        assert sorted(statuses) == [200] + [412] * (writers - 1)
        assert bucket.get(key) == f"{condition} {statuses.index(200)}".encode()
        return replies[statuses.index(200)].headers["ETag"]

    def both_kinds(n):
        fight(f"k{n}", {"If-Match": fight(f"k{n}", {"If-None-Match": "*"})})

    with ThreadPoolExecutor(20) as rounds:
        list(rounds.map(both_kinds, range(repeats(20, 500))))


@pytest.mark.parametrize("is_reused", [False, True])
def test_a_conditional_write_whose_reply_is_lost_finds_out(connect, bucket, is_reused):
    call = connect()
    if is_reused:  # then libcurl itself sends it again
        call("list", "")
    bucket.relay.swallow_reply("PUT")
    etag = call("put", "k", "mine", "*")["etag"]
    bucket.relay.swallow_reply("PUT")
    assert call("put", "k", "mine again", etag)["etag"] == call("head", "k")["etag"]
    bucket.relay.swallow_reply("PUT")
    call("put", "k", "too late", etag, fails=errno.ESTALE)


def test_passing_failures_are_tried_again(connect, bucket):
    answers = (500, ""), (503, "SlowDown"), (429, ""), (409, "ConditionalRequestConflict")
    for nth, (status, code) in enumerate(answers, 1):
        bucket.relay.answer("PUT", status=status, body=refusal(code), nth=nth)
    connect()("put", "k", "v", "*")
    assert len(bucket.relay.requests) == len(answers) + 1
    bucket.relay.answer("GET", status=503, body=refusal("SlowDown"))
    assert (
        "503 SlowDown" in connect(AWS_MAX_ATTEMPTS=1)("get", "k", fails=errno.EHOSTUNREACH)["error"]
    )


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_a_store_that_is_away_is_given_up_on(connect, bucket, fault):
    getattr(bucket.relay, fault)()
    error = connect(patience=1)("get", "k", fails=errno.EHOSTUNREACH)["error"]
    assert f"127.0.0.1:{bucket.relay.port}" in error


def test_each_refusal_names_its_fix(connect, bucket):
    for verb in "head", "get", "list":
        assert "no bucket 'absent'" in connect("s3://absent")(verb, "k", fails=errno.ENXIO)["error"]
    for variable in "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID":
        error = connect(**{variable: "hunter2"})("head", "k", fails=errno.EACCES)["error"]
        assert variable in error
        assert "hunter2" not in error
    elsewhere = bucket.new_relay()
    answers = [
        (301, "", "x-amz-bucket-region: eu-west-3\r\n", errno.EREMOTE, "AWS_REGION=eu-west-3"),
        (400, refusal("X", "<Region>ap-south-1</Region>"), "", errno.EREMOTE, "=ap-south-1"),
        (307, "", f"Location: {elsewhere.endpoint}/\r\n", errno.EREMOTE, "redirects"),
        (
            403,
            "",
            f"Date: {formatdate(time.time() + 7200, usegmt=True)}\r\n",
            errno.EACCES,
            "behind",
        ),
        (400, refusal("ExpiredToken", "hunter2" * 9999), "", errno.EACCES, "AWS_SESSION_TOKEN"),
        (404, "<html>", "", errno.EIO, "AWS_ENDPOINT_URL"),
        (200, "<html>", "", errno.EBADMSG, "ListObjectsV2"),
    ]
    for status, body, headers, code, fix in answers:
        bucket.relay.answer("GET", status=status, body=body, headers=headers)
        error = connect()("list", "", fails=code)["error"]
        assert fix in error
        assert "hunter2" not in error
    assert not elsewhere.requests


def test_the_credentials_file_is_read_again_when_it_changes(connect, bucket, tmp_path):
    (path := tmp_path / ".aws/credentials").parent.mkdir()
    missing = connect(HOME=tmp_path, **NO_KEY).process
    assert "AWS_ACCESS_KEY_ID" in missing.stderr.read()
    assert missing.wait() == 125

    def save(secret):
        lines = ["\ufeff[ work ] ", "# aws_access_key_id = old", "", f" AWS_ACCESS_KEY_ID={key} "]
        lines += [f"aws_secret_access_key\t= {secret}", "[default]", "aws_access_key_id = other"]
        path.write_bytes("\r\n".join(lines).encode())

    key, secret = bucket.store.user
    save("stale")
    assert "profile 'default'" in connect(HOME=tmp_path, **NO_KEY).process.stderr.read()
    call = connect(AWS_SHARED_CREDENTIALS_FILE=path, AWS_PROFILE="work", **NO_KEY)
    call("list", "", fails=errno.EACCES)
    save(secret)
    call("list", "")
    path.write_text("[work]\n")
    call("list", "")


def test_tls_needs_a_trusted_authority_and_carries_the_session_token(connect, tmp_path):
    pem, heads = tmp_path / "pem", []
    command = (
        "openssl req -x509 -nodes -newkey ed25519 -subj /CN=s3 -addext subjectAltName=IP:127.0.0.1"
    )
    pem.write_bytes(
        subprocess.run([*command.split(), "-keyout", "-"], capture_output=True, check=True).stdout
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    def serve():
        for _ in range(2):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(listener.accept()[0], True) as tls,
            ):
                heads.append(tls.recv(4096).decode())
                tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        secure = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{listener.getsockname()[1]}"}
        assert "AWS_CA_BUNDLE" in connect(**secure)("get", "k", fails=errno.EKEYREJECTED)["error"]
        call = connect(AWS_CA_BUNDLE=pem, AWS_SESSION_TOKEN="t/+=\n", **secure)
        assert call("get", "k")["body"] == "hi"
    assert "\r\nx-amz-security-token: t/+=\r\n" in heads[-1]
    assert ";x-amz-security-token, Signature=" in heads[-1]
