"""The server's network rules: its ceiling, E2B's lists, and headers."""

import http.client
import json
import secrets

import pytest
from harness import PATIENCE
from mock_namespaces import DNS_V4, SECOND_V4
from network_tools import GUEST_CA, Guest
from serve_rig import Server

ALL = "0.0.0.0/0"


class NearServer(Server):
    """On the host whose only routes lead to the mocks."""

    def __init__(self, near, world, *options):
        self.world = world
        super().__init__(near, *options, prefix=world.prefix)

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.world.dial("127.0.0.1", self.port)
        connection.sock.settimeout(PATIENCE)
        return connection


def setting(host, **headers):
    return {host: [{"transform": {"headers": headers}}]}


REFUSALS = [
    (403, "'other.test'", {"allowOut": ["api.test", "other.test"]}),
    (403, "'api.test:80'", {"allowOut": ["api.test:80"]}),
    (403, "'tcp://api.test'", {"allowOut": ["tcp://api.test"]}),
    (403, "'*.test'", {"allowOut": ["*.test"]}),
    (403, "'public'", {"allowOut": ["public"]}),
    (403, "'10.0.0.0/8'", {"allowOut": ["10.0.0.0/8"]}),
    (400, "bad rule", {"allowOut": ["--allow=public"]}),
    (400, "bad rule", {"allowOut": ["api.test\npublic"]}),
    (400, "1024", {"allowOut": ["api.test"] * 1025}),
    (400, "'api.test'", {"denyOut": ["api.test"]}),
    (400, "exception", {"allowOut": ["api.test"], "denyOut": ["203.0.113.0/24"]}),
    (400, "dnsServers", {"dnsServers": []}),
    (400, "egressProxy", {"egressProxy": {"address": "proxy.test:1080"}}),
    (400, "httpsPorts", {"httpsPorts": [8443]}),
    (400, "exposeLocalhostPorts", {"exposeLocalhostPorts": False}),
    (400, "maskRequestHost", {"maskRequestHost": "a\r\nb"}),
    (400, "host name", {"rules": setting("a.test,b.test", Key="precious")}),
    (400, "twice", {"rules": setting("a.test", Key="1") | setting("A.test", Key="2")}),
    (400, "exempt", {"rules": setting("*.test", Key="precious") | {"a.test": []}}),
    (400, "Host", {"rules": setting("a.test", Host="precious")}),
    (400, "header's name", {"rules": setting("a.test", **{"K=file:/x@b": "precious"})}),
    (400, "line break", {"rules": setting("a.test", Key="precious\r\nMore: 1")}),
    (400, "not implemented", {"rules": setting("a.test", Key="${e2b.identity.tokens.a}")}),
    (400, "again", {"rules": setting("a.test", Key="[redacted]")}),
    (400, "at most 32", {"rules": setting("a.test", **{f"K{n}": "v" for n in range(33)})}),
    (413, "network", {"allowOut": [" " * 300_000]}),
    # The network is checked before the template is looked for.
    (404, "absent", {"allowOut": ["API.test", "x.allowed.test", ALL], "denyOut": [ALL]}),
]


@pytest.mark.native
def test_what_is_beyond_the_ceiling_or_cannot_be_done_is_refused(own_store):
    assert "--ceiling" in own_store.fails("serve", "--listen", "127.0.0.1:0", "--ceiling", "a/b")
    flags = "--allow", "*.allowed.test", "--ceiling", "api.test:443", "--ceiling", ALL
    with Server(own_store, *flags) as server:
        for status, words, network in REFUSALS:
            body = {"templateID": "absent", "network": network}
            message = server.bob("POST", "/v2/sandboxes", body, status=status)["message"]
            assert words in message and "precious" not in message


@pytest.mark.native
def test_a_mistake_in_a_header_option_is_named_and_shows_no_value(own_store):
    for spec, words in {
        "Key=precious@a.test": "never taken",
        "Key: precious@a.test": "never taken",
        "Key: precious=env:V@a.test": "header's name",
        "content-length=env:V@a.test": "cannot be set",
        "Key=env:V@a.test,A.test.": "twice",
        "Key=env:V@203.0.113.5": "bad host",
        "Key=env:UNSET_VARIABLE@a.test": "UNSET_VARIABLE",
    }.items():
        line = own_store.fails("create", "--header", spec, "static")
        assert "--header" in line and words in line and "precious" not in line


def test_rules_and_headers_hold_through_a_sandboxs_life_and_a_lower_ceiling(near, world):
    first, second = secrets.token_hex(8), secrets.token_hex(8)
    fixed = "--dns", DNS_V4, "--ca", world.ca, "--template", "base=probe", "--allow", "allowed.test"
    fixed += "--deny", "sibling.test"

    def reached(sandbox, *urls):
        """The host and the key of each request that arrived."""
        world.reset()
        trust = f"cat {GUEST_CA} ${{SSL_CERT_FILE:-}} >/tmp/roots"
        Guest(near, sandbox).run(f"{trust}; curl -s --cacert /tmp/roots {' '.join(urls)}; true")
        return [(each.headers["host"], each.headers.get("key")) for each in world.requests]

    def stored(sandbox):
        network = json.loads(near("net", "--json", sandbox).stdout)
        return network["allow"], network["deny"]

    with NearServer(near, world, *fixed, "--ceiling", "public:443") as server:
        network = {"allowOut": ["api.test"], "rules": setting("API.test", Key=first)}
        box = server.bob.create("base", network=network | {"allowPublicTraffic": False})
        urls = "https://api.test", "http://api.test", "http://allowed.test", "https://other.test"
        assert reached(box.id, *urls) == [("api.test", first), ("allowed.test", None)]

        route, around = f"{box.path}/network", SECOND_V4.rpartition(".")[0] + ".0/24"
        server.alice("PUT", route, {}, status=404)
        server.bob("PUT", route, {"allowOut": ["api.test:80"]}, status=403)
        server.bob("PUT", route, {"allowOut": [SECOND_V4], "denyOut": [around]}, status=204)
        allow, deny = stored(box.id)
        assert allow == ["allowed.test", f"remote@{SECOND_V4}:443"] and len(deny) == 8 + 1

        network = {"allowOut": ["api.test", "other.test"], "rules": setting("api.test", Key=second)}
        server.bob("PUT", route, network | {"allow_internet_access": False}, status=204)
        assert reached(box.id, *urls) == [("api.test", second), ("other.test", None)]
        shown = server.bob("GET", box.path)["network"]
        assert shown["rules"] == setting("api.test", Key="[redacted]")
        assert shown["allowPublicTraffic"] is False
        assert second not in near.text("audit", box.id) + near.text("inspect", box.id)

        child = server.bob("POST", f"{box.path}/fork", {})[0]["sandbox"]["sandboxID"]
        server.bob("POST", f"{box.path}/pause", {})
        server.bob("PUT", route, {}, status=409)
        server.options = *fixed, "--ceiling", "api.test"
        server.restart()
        assert stored(box.id) == stored(child) == (["api.test"], ["sibling.test"])
        assert server.bob("GET", box.path)["network"]["allowOut"] == ["api.test"]
        server.bob("POST", f"{box.path}/connect", {}, status=201)
        for sandbox in box.id, child:
            got = reached(sandbox, "https://api.test", "https://other.test")
            assert got == [("api.test", second)]
