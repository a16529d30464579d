"""The gateway sets headers inside verified TLS, and nowhere else."""

import ssl

import pytest
from agent_client import join_fields
from gateway_rig import Gateway, secret_for, text
from mock_network import HTTP, HTTPS, UNTRUSTED_HTTPS

pytestmark = pytest.mark.native

HEADERS = [
    ("X-Key", "a.allowed.test", "exact"),
    ("X-Key", "*.allowed.test", "near"),
    ("X-More", "*.allowed.test", "more"),
    ("X-Far", "*.test", "far"),
    ("X-Key", "sibling.test", None),
]


def header_settings():
    certificate, base = secret_for("api.test")
    records, grants = [base["secret"]], base["grants"]
    for name, host, value in HEADERS:
        identity = 1, text(f"{name}@{host}".lower())
        records.append(join_fields([identity, (2, text(host)), (3, text("V")), (6, text(name))]))
        if value:
            grants += join_fields([(1, join_fields([identity, (5, text(value))]))])
    return certificate, {"secret": records, "grants": grants}


def test_the_narrowest_host_sets_its_headers_over_the_guests(world, tmp_path):
    certificate, settings = header_settings()
    context = ssl.create_default_context(cadata=certificate)
    allowed = ["*.allowed.test", "sibling.test"]
    gateway = Gateway(world, tmp_path, allow=allowed, ca=world.ca.read_text(), **settings)

    def ask(name, lines="", port=HTTPS, host=None):
        """The status, and the X- headers that a server got."""
        world.reset()
        client = gateway.connect_by_name(name, port)
        if port != HTTP:
            client = context.wrap_socket(client, server_hostname=name)
        with client, client.makefile("rb") as reply:
            client.sendall(f"GET / HTTP/1.1\r\nHost: {host or name}\r\n{lines}\r\n".encode())
            status = int(reply.readline().split()[1])
        seen = [item for request in world.requests for item in request.headers.items()]
        return status, {key: value for key, value in seen if key != "host"}

    try:
        meddling = "x-KEY: 1\r\nX-Own: 2\r\nConnection: X-Key\r\nX_Key: 3\r\n"
        assert ask("a.allowed.test", meddling) == (200, {"x-own": "2", "x-key": "exact"})
        assert ask("b.allowed.test") == (200, {"x-key": "near", "x-more": "more"})
        swapped = {"k": "the value", "x-far": "far"}
        assert ask("api.test", "K: vmm-secret.KEY.placeholder\r\n") == (200, swapped)
        assert ask("a.allowed.test", port=HTTP) == (200, {})
        assert ask("a.allowed.test", host="b.allowed.test") == (403, {})
        assert ask("a.allowed.test", port=UNTRUSTED_HTTPS) == (502, {})
        assert ask("sibling.test") == (502, {})
        assert gateway.resolve("other.test") == []  # a header allows nothing
    finally:
        gateway.close()
