"""A real Kubernetes control plane on loopback, with no kubelet, and kustomizations for it."""

import contextlib
import json
import os
import secrets
import subprocess
from functools import cache
from pathlib import Path

import yaml
from harness import PATIENCE, wait_until
from s3_rig import ROOT, free_ports

MANIFESTS = ROOT / "tools/deploy/kubernetes"
VARIANTS = ("base", "privileged")


@cache
def programs():
    return Path(subprocess.check_output([ROOT / "tools/setup/kubernetes-path"], text=True).strip())


def write_overlay(folder, variant, **settings):
    """A user's own kustomization, as docs/kubernetes.md has it."""
    folder.mkdir(exist_ok=True)
    literals = [f"{name}={value}" for name, value in settings.items()]
    overlay = {
        "namespace": "vmm",
        "resources": [os.path.relpath(MANIFESTS / variant, folder)],
        "images": [{"name": "vmm", "newName": "registry.example/vmm", "newTag": "1"}],
        "configMapGenerator": [{"name": "vmm-settings", "behavior": "merge", "literals": literals}],
    }
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    return folder


def render(overlay):
    """Its objects, by kind."""
    text = subprocess.check_output([programs() / "kubectl", "kustomize", overlay])
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


class Kubectl:
    def __init__(self, folder):
        self.env = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}

    def __call__(self, *words, given=None, status=0):
        """Its output, or its complaint if `status` is 1. A warning is a failure."""
        done = subprocess.run(
            [programs() / "kubectl", "--namespace=vmm", "--warnings-as-errors", *words],
            input=json.dumps(given),
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert status in (None, done.returncode), (words, done.stderr)
        return done.stderr if status else done.stdout

    def items(self, kind):
        return json.loads(self("get", kind, "--output=json"))["items"]


def write_credentials(folder, port):
    token = secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls/apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.pem"], check=True)


def server_options(api, client, peer):
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    return {
        "etcd": {
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": api,
            "cert-dir": "tls",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://cluster.invalid",
            "service-account-key-file": "accounts.pem",
            "service-account-signing-key-file": "accounts.pem",
            "service-cluster-ip-range": "192.0.2.0/24",
            "allow-privileged": "true",
            # It would keep pods off a node that has no kubelet.
            "disable-admission-plugins": "TaintNodesByCondition",
        },
    }


@contextlib.contextmanager
def control_plane(folder):
    """Yields a Kubectl. Of the controllers, only that of DaemonSets runs."""
    ports = list(free_ports(3))
    write_credentials(folder, ports[0])
    kubectl, processes = Kubectl(folder), []

    def start(name, options):
        flags = [f"--{key}={value}" for key, value in options.items()]
        with (folder / f"{name}.log").open("w") as log:
            command = ["setpriv", "--pdeathsig=KILL", programs() / name, *flags]
            processes.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))

    def is_ready():
        assert all(each.poll() is None for each in processes), f"see the logs in {folder}"
        return kubectl("get", "--raw=/readyz", status=None) == "ok"

    try:
        for name, options in server_options(*ports).items():
            start(name, options)
        wait_until((folder / "tls/apiserver.crt").exists, "the API server has a certificate")
        wait_until(is_ready, "the API server is ready")
        alone = {"secure-port": 0, "leader-elect": "false", "kubeconfig": "kubeconfig"}
        start("kube-controller-manager", alone | {"controllers": "daemonset-controller"})
        yield kubectl
    finally:
        for each in processes:
            each.kill()
            each.wait()
