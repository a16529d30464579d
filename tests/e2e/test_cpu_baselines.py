"""Named CPU baselines."""

import pytest
from harness import Vmm
from serve_rig import Server
from snapshot_tools import private_store

RICH = "max,la57=off"
POOR = f"{RICH},adx=off,clflushopt=off,clwb=off,pku=off,sse4a=off,vaes=off,erms=off,phys-bits=39"
BELOW_V3 = f"{POOR},avx=off,avx2=off,fma=off,f16c=off,bmi2=off"

# Its process lives through the snapshot, with the routines that its libraries chose for that CPU.
WORKER = """
import hashlib, math, os
os.mkfifo("/tmp/go")
open("/tmp/go").read()
digest = hashlib.sha256(b"x" * 100000).hexdigest()
print(digest[:8], round(math.sin(1), 6), file=open("/tmp/go", "w"))
"""


@pytest.mark.native
def test_an_unknown_baseline_is_refused_with_the_known_ones(tmp_path):
    cli, wrong = Vmm(tmp_path), {"VMM_CPU_BASELINE": "x86-64-v9"}
    for command in "run", "create", "pool", "mcp", "serve":
        operands = [] if command == "serve" else ["python"]
        assert "x86-64-v3" in cli.fails(command, "--cpu-baseline", "v3", *operands)
        assert "VMM_CPU_BASELINE needs" in cli.fails(command, *operands, env=wrong)
    cli("ls", env=wrong)


@pytest.mark.x86_64
def test_a_baseline_has_a_template_of_its_own_and_stays_with_its_snapshots(vmm, small_sandbox):
    usual = {"VMM_CPU_BASELINE": "x86-64-v2"}
    vmm("snapshot", vmm.text("create", "busybox", env=usual), "portable")
    about = vmm.text("run", "portable", "--", "cat", "/proc/cpuinfo").split()
    assert {"x86-64-v2", "sse4_2", "aes"} <= set(about) and "avx" not in about
    assert "x86-64-v2" not in vmm.sh(small_sandbox, "cat /proc/cpuinfo")
    assert "leave out --cpu-baseline" in vmm.fails("create", "--cpu-baseline", "host", "portable")


@pytest.mark.soak
@pytest.mark.x86_64
def test_pools_builds_and_the_server_take_a_baseline(vmm):
    option, show = ["--cpu-baseline", "x86-64-v2"], "cat /proc/cpuinfo"
    with private_store(vmm) as store:
        store("pool", *option, "busybox")
        assert "x86-64-v2" in store.sh(store.text("create", *option, "busybox"), show)
        plain = store.text("create", "busybox")
        (pool,) = store.json("pool", "ls", "--json")
        assert (pool["cpu_baseline"], pool["claims"], pool["misses"]) == ("x86-64-v2", 1, 0)
        store("pool", "rm", "busybox")

        store("snapshot", plain, "plain")
        offers = ["--template", "image=busybox", "--template", "old=plain"]
        with Server(store, *option, *offers) as server:
            assert "x86-64-v2" in store.sh(server.bob.create("image").id, show)
            assert "x86-64-v2" not in store.sh(server.bob.create("old").id, show)

        step = ["--run", "grep -q x86-64-v2 /proc/cpuinfo"]
        store("image", "build", *option, "--from", "busybox", *step, "built")


@pytest.mark.arm64
def test_arm64_refuses_a_named_baseline(vmm):
    assert "x86-64-v3 is for x86-64" in vmm.fails("create", "--cpu-baseline", "x86-64-v3", "python")


@pytest.mark.native
@pytest.mark.soak
@pytest.mark.x86_64
def test_a_snapshot_with_a_baseline_runs_on_a_poorer_cpu(in_lab, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    save = """
        vmm doctor >doctor-rich || true
        for cpu in host x86-64-v2 x86-64-v3; do
            id=$(vmm create --cpu-baseline $cpu --cpus 2 python)
            vmm cp worker.py $id:/tmp/worker.py
            vmm exec -d $id -- python3 /tmp/worker.py
            vmm exec $id -- sh -c 'until [ -p /tmp/go ]; do sleep 1; done'
            vmm snapshot $id $cpu
            vmm rm $id
            vmm snapshot export $cpu $cpu.pack
        done"""
    load = """
        vmm doctor >doctor || true
        script='echo >/tmp/go; cat /tmp/go; python3 -c "print(6*7)"'
        for cpu in {}; do
            vmm snapshot import $cpu.pack
            vmm run $cpu -- sh -c "$script" >$cpu 2>&1 || true
        done
        vmm run --cpu-baseline x86-64-v4 python -- true 2>above || true"""
    works = ["d69e6898 0.841471", "42"]

    lines_of = in_lab(tmp_path, save, "--cpu", RICH)
    assert "here is x86-64-v3" in "".join(lines_of("doctor-rich"))

    in_lab(tmp_path, load.format("host x86-64-v3"), "--cpu", POOR)
    assert lines_of("x86-64-v3") == works
    assert "adx" in lines_of("host")[0] and "--cpu-baseline" in lines_of("host")[0]
    assert "below x86-64-v4" in lines_of("above")[0] and "avx512f" in lines_of("above")[0]

    in_lab(tmp_path, load.format("x86-64-v2 x86-64-v3"), "--cpu", BELOW_V3)
    assert lines_of("x86-64-v2") == works
    assert "avx2" in lines_of("x86-64-v3")[0]
    assert "here is x86-64-v2" in "".join(lines_of("doctor"))
