"""`make container`, and the pods of both kustomizations on that image; see pod_runtime.py."""

import json
import os
import shlex
import stat
import subprocess
import sys

import pytest
from harness import GUESTS, Vmm
from kubernetes_rig import VARIANTS, render, write_overlay
from pod_rig import fleet_secret
from s3_rig import ROOT
from serve_rig import ROOMY
from test_package import call, make

pytestmark = [pytest.mark.native, pytest.mark.soak]


def build_image(folder):
    """Its files. The base is a Debian from this machine's own mirrors, in place of a registry's."""
    buildah = [
        "buildah",
        f"--root={folder}/root",
        f"--runroot={folder}/run",
        "--storage-driver=vfs",
    ]
    root = subprocess.check_output([ROOT / "tools/setup/python-root"], text=True).strip()
    call(*buildah, "from", "--name=base", "scratch")
    call(*buildah, "add", "base", root, "/")
    call(*buildah, "commit", "--rm", "base", "localhost/base")
    build = shlex.join([*buildah, "build", "--isolation=chroot", "--pull-never"])
    make(
        "container",
        f"CONTAINER_BUILD={build}",
        "CONTAINER_BASE=localhost/base",
        "CONTAINER_TAG=vmm",
    )
    call(*buildah, "push", "--disable-compression", "localhost/vmm", f"oci:{folder}/layout:vmm")
    call(*buildah, "rmi", "--all")
    call("umoci", "unpack", "--rootless", f"--image={folder}/layout:vmm", folder / "bundle")
    config = json.loads(call("skopeo", "inspect", "--config", f"oci:{folder}/layout:vmm"))
    return folder / "bundle/rootfs", config["config"]


def test_a_sandbox_moves_between_pods(in_lab, bucket, tmp_path):
    image, config = build_image(tmp_path)
    assert not [path for path in image.rglob("*") if path.lstat().st_mode & stat.S_ISUID]
    assert not list(image.rglob("*.deb"))
    (image / "etc/vmm").mkdir()

    Vmm(GUESTS.resolve() / "store")("push", "busybox", bucket.url, env=bucket.direct_env)
    options = [*ROOMY, "--allow=example.test", "--dns=127.0.0.1", "--lease-seconds=300"]
    settings = {
        "VMM_STORE": bucket.url,
        "VMM_IMAGES": "busybox",
        "VMM_SERVE_OPTIONS": " ".join(options),
    }
    rendered = [render(write_overlay(tmp_path / name, name, **settings)) for name in VARIANTS]
    pods = [each["DaemonSet"]["spec"]["template"]["spec"] for each in rendered]
    assert config["User"] == "{runAsUser}:{runAsGroup}".format(**pods[0]["securityContext"])
    sources = {
        each["ConfigMap"]["metadata"]["name"]: each["ConfigMap"]["data"] for each in rendered
    }
    sources |= {"vmm-bucket": bucket.lab_env, "vmm-fleet": fleet_secret(tmp_path)}

    (job := tmp_path / "job").mkdir()
    (job / "plan").write_text(json.dumps({"image": str(image), "pods": pods, "sources": sources}))
    script = shlex.join([sys.executable, str(ROOT / "tests/e2e/pod_runtime.py"), "plan"])
    empty_store = {**os.environ, "VMM_HOME": str(tmp_path / "store")}
    lines_of = in_lab(job, script, "--reach", str(bucket.relay.port), env=empty_store)
    assert lines_of("result") == ["passed"]
