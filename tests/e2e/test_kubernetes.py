"""tools/deploy/kubernetes, before a real API server and DaemonSet controller."""

import pytest
from harness import wait_until
from kubernetes_rig import VARIANTS, control_plane, render, write_overlay

pytestmark = [pytest.mark.native, pytest.mark.soak]

APPLY = "apply", "--validate=strict"


@pytest.fixture(params=VARIANTS)
def overlay(request, tmp_path):
    return write_overlay(tmp_path / request.param, request.param, VMM_STORE="s3://bucket/fleet")


@pytest.fixture
def kubectl(tmp_path, overlay):
    with control_plane(tmp_path) as started:
        started(*APPLY, "--kustomize", overlay)
        yield started


def add_node(kubectl, name, labels):
    metadata = {"name": name, "labels": {"kubernetes.io/os": "linux"} | labels}
    kubectl(*APPLY, "-f-", given={"apiVersion": "v1", "kind": "Node", "metadata": metadata})


def settings_of(pod):
    return pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]


def check_admitted(kubectl, pod, is_privileged):
    spec, (serve,) = pod["spec"], pod["spec"]["containers"]
    assert spec["priority"] > 0 and spec["hostUsers"] == is_privileged
    assert [each["name"] for each in spec["initContainers"]] == ["own-store", "doctor", "pull"]
    assert [volume["name"] for volume in spec["volumes"]] == ["store", "fleet"], "it has a token"
    assert {each["image"] for each in [*spec["initContainers"], serve]} == {
        "registry.example/vmm:1"
    }
    assert serve["securityContext"].get("privileged", False) == is_privileged
    # The server drops a field whose feature it has not enabled.
    assert is_privileged or serve["securityContext"]["procMount"] == "Unmasked"
    assert serve["lifecycle"]["preStop"]["sleep"]
    assert "s3://bucket/fleet" in kubectl("get", "configmap", settings_of(pod), "--output=json")
    (service,) = kubectl.items("services")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert service["spec"]["ports"][0]["targetPort"] == serve["ports"][0]["name"]
    assert not kubectl.items("secrets")


def test_a_labelled_node_gets_a_pod_and_its_updates(kubectl, overlay):
    add_node(kubectl, "other", {})
    add_node(kubectl, "chosen", {"vmm/host": "true"})
    (pod,) = wait_until(lambda: kubectl.items("pods"), "the controller makes a pod")
    assert "'chosen'" in str(pod["spec"]["affinity"])
    check_admitted(kubectl, pod, overlay.name == "privileged")

    write_overlay(overlay, overlay.name, VMM_STORE="s3://bucket/fleet", VMM_IMAGES="python")
    kubectl(*APPLY, "--kustomize", overlay)
    (newer,) = wait_until(
        lambda: [each for each in kubectl.items("pods") if settings_of(each) != settings_of(pod)],
        "a new setting replaces the pod",
    )

    name = newer["metadata"]["name"]
    as_scheduler = {"kind": "Binding", "metadata": {"name": name}, "target": {"name": "chosen"}}
    kubectl("create", "-f-", given={"apiVersion": "v1"} | as_scheduler)
    kubectl("label", "node", "chosen", "vmm/host-")
    grace = "get", "pod", name, "--output=jsonpath={.metadata.deletionGracePeriodSeconds}"
    assert wait_until(lambda: kubectl(*grace), "the pod is told to leave") == "900"


def test_what_is_broken_is_refused(kubectl, overlay):
    def refusal(change):
        daemons = render(overlay)["DaemonSet"]
        change(daemons["spec"]["template"]["spec"])
        return kubectl("replace", "--validate=strict", "-f-", given=daemons, status=1)

    assert "hostUser" in refusal(lambda spec: spec.update(hostUser=False))
    assert "Not found" in refusal(lambda spec: spec["volumes"][0].update(name="other"))

    template = render(overlay)["DaemonSet"]["spec"]["template"]
    template["metadata"]["name"] = "by-hand"
    create = "create", "--validate=strict", "--dry-run=server", "-f-"
    pod = {"apiVersion": "v1", "kind": "Pod", **template}
    kubectl(*create, given=pod)
    kubectl("label", "--overwrite", "namespace/vmm", "pod-security.kubernetes.io/enforce=baseline")
    wait_until(lambda: not kubectl(*create, given=pod, status=None), "the new level is in force")
    assert "hostPath" in kubectl(*create, given=pod, status=1)
