"""
Real programs in a Debian image that came as an OCI layout. It is too large for the store that
every worker copies, so each test has a store and a lab of its own.
"""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import SOAK, Vmm
from oci_images import Layout

pytestmark = pytest.mark.native

SOURCE = Path(__file__).resolve().parents[2]


@pytest.fixture
def store(tmp_path):
    root = subprocess.check_output([SOURCE / "tools/setup/python-root", "workloads"], text=True)
    layout = Layout(tmp_path / "layout")
    layout.tag(layout.image(Path(root.strip()).read_bytes(), compressions=[""], User="1000"))
    made = Vmm(tmp_path / "store")
    made("image", "import", layout.path, "workloads")
    shutil.rmtree(layout.path)
    yield made
    shutil.rmtree(made.home)


def test_gcc_git_node_and_sudo(in_lab, store, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/ids.c").write_text(
        "#include <stdio.h>\n#include <unistd.h>\n"
        'int main(void) { printf("%d %d\\n", getuid(), geteuid()); }\n'
    )
    (tmp_path / "project/script.js").write_text(
        "require('fs').promises.readdir('.').then(names => console.log(names.includes('ids'), 6*7))"
    )
    script = """
        id=$(vmm create workloads)
        vmm cp project $id:/home/user
        guest() { vmm exec --cwd /home/user/project $id -- sh -ec "$1"; }
        guest 'gcc ids.c -o ids; ./ids' >gcc
        guest 'git init -q; git add ids.c; git -c user.name=A -c user.email=a@b commit -qm First
            git log --format=%s --name-only' >git
        guest 'node script.js' >node
        guest 'sudo -n install -m 4755 ids /usr/local/bin; ids' >sudo
        guest 'ping -c1 127.0.0.1 >/dev/null && echo capable
            cp /bin/ping .; ./ping -c1 127.0.0.1 2>/dev/null || echo its copy is not' >ping

        vmm snapshot $id free
        vmm run free -- sudo -n id -u >scoped
        for option in --read-only --protect=notes --pids=50; do
            vmm run $option free -- sudo -n id -u >>scoped 2>&1 || true
        done
        vmm update $id --pids 50
        guest 'sudo -n id -u' >>scoped 2>&1 || true"""
    lines_of = in_lab(tmp_path, script, env=store.env)
    assert lines_of("gcc") == ["1000 1000"]
    assert lines_of("git") == ["First", "", "ids.c"]
    assert lines_of("node") == ["true 42"]
    assert lines_of("sudo") == ["1000 0"]
    assert lines_of("ping") == ["capable", "its copy is not"]
    assert lines_of("scoped") == ["0", *["sudo: a password is required"] * 4]


@pytest.mark.soak
def test_the_containers_kernel_runs_a_container(in_lab, store, tmp_path):
    subprocess.run([SOURCE / "kernel-config/build-lean", tmp_path, "containers"], check=True)
    shutil.copy(SOURCE / "tests/guests/container", tmp_path)
    runtimes = ["crun", "podman"] if SOAK else ["crun"]
    script = f"""
        id=$(vmm create --kernel kernel-containers workloads)
        vmm cp container $id:/tmp
        for runtime in {" ".join(runtimes)}; do
            vmm exec $id -- sudo /tmp/container $runtime >$runtime
        done"""
    lines_of = in_lab(tmp_path, script, env=store.env)
    for runtime in runtimes:
        assert lines_of(runtime) == ["pid 1, limit 42, root: own", "answered through NAT"]
