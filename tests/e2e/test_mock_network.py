"""The mocks by themselves: a test that finds them empty means something only if they record."""

import errno
import socket
import subprocess

import pytest
from harness import PATIENCE
from mock_dns import AAAA, A, Query, encode_name
from mock_namespaces import DNS_V4, FIRST_V4, FIRST_V6, SECOND_V4, SILENT_V4
from mock_network import CLOSED, ECHO, HTTPS, UNTRUSTED_HTTPS, Visit

pytestmark = pytest.mark.native


def question(name, kind):
    return b"id\1\0\0\1\0\0\0\0\0\0" + encode_name(name) + bytes([0, kind, 0, 1])


def test_the_mocks_record_packets_datagrams_and_queries(world):
    with world.sniffing() as destinations:
        with world.dial(FIRST_V6, ECHO, socket.SOCK_DGRAM) as client:
            client.send(b"ping")
            assert client.recv(10) == b"ping"
        with world.dial(SILENT_V4, ECHO, socket.SOCK_DGRAM) as client:
            client.send(b"lost")
        with pytest.raises(ConnectionRefusedError):
            world.dial(FIRST_V4, CLOSED)
    assert destinations == [FIRST_V6, SILENT_V4, FIRST_V4]
    assert world.visits == [Visit("udp", FIRST_V6, ECHO, b"ping", True)]

    with world.dial(DNS_V4, 53, socket.SOCK_DGRAM) as client:
        client.send(question("chain.test", A))
        assert client.recv(512).endswith(socket.inet_aton(SECOND_V4))
    with world.dial(DNS_V4, 53) as client:
        asked = question("a.allowed.test", AAAA)
        client.send(bytes([0, len(asked)]) + asked)
        assert client.recv(512).endswith(socket.inet_pton(socket.AF_INET6, FIRST_V6))
    assert world.zone.queries == [
        Query("chain.test", A, "udp"),
        Query("a.allowed.test", AAAA, "tcp"),
    ]


def test_only_the_mocks_have_a_route(world):
    with pytest.raises(OSError) as failure:
        world.dial("192.0.2.1", ECHO)
    assert failure.value.errno == errno.ENETUNREACH


def test_one_certificate_is_signed_by_the_authority_and_one_is_not(world):
    def handshake(port):
        command = [*world.prefix, "openssl", "s_client", "-connect", f"{FIRST_V4}:{port}", "-quiet"]
        command += ["-CAfile", world.ca, "-verify_hostname", "api.test", "-verify_return_error"]
        request = b"GET / HTTP/1.0\r\nHost: api.test\r\n\r\n"
        return subprocess.run(
            command, input=request, capture_output=True, timeout=PATIENCE, check=False
        )

    assert handshake(HTTPS).stdout.endswith(b"hello from api.test\n")
    assert b"verify failed" in handshake(UNTRUSTED_HTTPS).stderr
    assert [request.port for request in world.requests] == [HTTPS]
