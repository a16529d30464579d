"""
Prints what each step of a sandbox's life asks of the bucket, for docs/fleet.md. It needs
`make e2e-inputs`, and build/bin on PATH.
"""

import contextlib
from collections import Counter

from fleet_rig import two_hosts
from s3_rig import s3_store

MIB = 1 << 20
# Longer than a lab takes to send the requests that do not wait for each other.
LATENCY = 1.0
START_PYTHON = (
    'mkfifo up; python3 -c \'import time; open("up", "w").close(); time.sleep(1e6)\' '
    ">/dev/null 2>&1 & cat up"
)


def count_round_trips(times):
    count, answered = 0, 0.0
    for sent in times:
        if sent >= answered:
            count, answered = count + 1, sent + LATENCY
    return count


def kind_of(request):
    """As stores charge for them: a listing costs as much as a write."""
    if request.startswith("DELETE"):
        return "deletes"
    return "writes" if request.startswith("PUT") or "list-type" in request else "reads"


@contextlib.contextmanager
def measured(step, host):
    relay = host.relay
    relay.reset_counts()
    relay.latency = LATENCY
    yield
    relay.latency = 0
    # The lease is renewed whatever sandboxes do.
    timed = zip(relay.times, relay.requests, strict=False)
    asked = [(at, line) for at, line in timed if "/hosts/" not in line]
    kinds = Counter(kind_of(line) for _, line in asked)
    cells = [step, f"{relay.up / MIB:.2f}", f"{relay.down / MIB:.2f}"]
    cells += [kinds["reads"], kinds["writes"], kinds["deletes"]]
    print("|", " | ".join(map(str, [*cells, count_round_trips(at for at, _ in asked)])), "|")


def pause(step, host, box):
    with measured(step, host):
        host.alice("POST", f"{box.path}/pause", status=204)


def wake(step, host, box):
    with measured(step, host):
        host.alice("POST", f"{box.path}/connect", {"timeout": 3600}, status=201)


def print_objects(bucket, before):
    added = {key: size for key, size in bucket.list().items() if key not in before}
    for folder in sorted({key.partition("/")[0] for key in added}):
        sizes = [size for key, size in added.items() if key.startswith(folder)]
        print(f"  it added to {folder}/: {len(sizes)} objects, {sum(sizes)} bytes")


def main(fleet):
    a, b = fleet.hosts
    print("| Step | MiB up | MiB down | Reads | Writes | Deletes | Round trips |")
    first = a.alice.create()
    pause("The first pause from a template", a, first)
    wake("A wake on a host that lacks the template", b, first)

    before = fleet.bucket.list()
    with measured("Create", a):
        box = a.alice.create()
    a.sh(box, START_PYTHON)
    pause("A pause, with Python running", a, box)
    print_objects(fleet.bucket, before)
    wake("A wake on another host", b, box)

    before = fleet.bucket.list()
    b.sh(box, "ls")
    pause("The next pause, after `ls`", b, box)
    print_objects(fleet.bucket, before)
    wake("A wake on the same host", b, box)

    b.sh(box, "head -c 1M /dev/urandom >noise")
    pause("The next, after writing 1 MiB of noise", b, box)


if __name__ == "__main__":
    with s3_store() as store, two_hosts(store) as hosts:
        main(hosts)
