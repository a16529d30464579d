"""A name server's answers, as a recursive resolver would give them (RFC 1035)."""

import ipaddress
import struct
from collections import namedtuple

A, CNAME, TXT, AAAA = 1, 5, 16, 28
NO_SUCH_NAME = 3
LONGEST_DATAGRAM = 512

Query = namedtuple("Query", "name type transport")


def encode_name(name):
    return b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"


def encode_record(name, value, ttl):
    """The type and the bytes of an address, of a TXT (bytes), or of a CNAME (any other text)."""
    if isinstance(value, bytes):
        kind, data = TXT, bytes([len(value)]) + value
    else:
        try:
            data = ipaddress.ip_address(value).packed
            kind = A if len(data) == 4 else AAAA
        except ValueError:
            kind, data = CNAME, encode_name(value)
    return kind, encode_name(name) + struct.pack(">HHIH", kind, 1, ttl, len(data)) + data


class Zone:
    """`records` maps a name or *.name to values, `ttls` a name to seconds. Both may be changed."""

    def __init__(self, records):
        self.records = dict(records)
        self.ttls = {}
        self.unanswered = set()
        self.queries = []

    def names_asked(self):
        return {query.name for query in self.queries}

    def find(self, name, wanted):
        """The records along the chain from `name`; None if there is no such name."""
        values = self.records.get(name, self.records.get("*." + name.partition(".")[2]))
        if values is None:
            return None
        found = []
        for value in values:
            kind, record = encode_record(name, value, self.ttls.get(name, 300))
            if kind == wanted:
                found.append(record)
            elif kind == CNAME:
                found += [record, *(self.find(value, wanted) or [])]
        return found

    def answer(self, message, transport):
        """Empty for a name that is to get no reply."""
        at, labels = 12, []
        while length := message[at]:
            labels.append(message[at + 1 : at + 1 + length].decode("latin-1").lower())
            at += 1 + length
        name, wanted = ".".join(labels), int.from_bytes(message[at + 1 : at + 3], "big")
        self.queries.append(Query(name, wanted, transport))
        if {name, "*." + name.partition(".")[2]} & self.unanswered:
            return b""
        found = self.find(name, wanted)
        flags, records = 0x8180 | (NO_SUCH_NAME if found is None else 0), found or []
        if transport == "udp" and at + 5 + sum(map(len, records)) > LONGEST_DATAGRAM:
            flags, records = flags | 0x200, []
        header = message[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0)
        return header + message[12 : at + 5] + b"".join(records)
