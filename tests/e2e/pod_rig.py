"""What a kubelet would make of the DaemonSet's pod: its commands, variables and mounts."""

import re
import secrets
from pathlib import Path

from serve_rig import write_keys

DEPLOY = Path(__file__).resolve().parents[2] / "tools/deploy"


class Pod:
    """`sources` has the data of each ConfigMap and Secret. `folder` stands for the node's disk."""

    def __init__(self, spec, sources, address, folder):
        self.spec, self.sources, self.address, self.folder = spec, sources, address, folder
        self.containers = {
            each["name"]: each for each in spec["initContainers"] + spec["containers"]
        }
        self.port = self.containers["serve"]["ports"][0]["containerPort"]
        for volume in spec["volumes"]:
            (folder / volume["name"]).mkdir(parents=True, exist_ok=True)
            if secret := volume.get("secret"):
                self.project(folder / volume["name"], secret)

    def project(self, folder, secret):
        """A Secret's files are links into a hidden folder."""
        (folder / "..data").mkdir(exist_ok=True)
        for name, text in self.sources[secret["secretName"]].items():
            (folder / "..data" / name).write_text(text)
            (folder / "..data" / name).chmod(secret["defaultMode"])
            (folder / name).symlink_to(f"..data/{name}")

    def command(self, name):
        return self.containers[name]["command"] + self.containers[name].get("args", [])

    def variables(self, name):
        recipe, container = (DEPLOY / "Containerfile").read_text(), self.containers[name]
        found = dict(re.findall(r"^ENV (\w+)=(\S+)$", recipe, re.MULTILINE))
        for source in container.get("envFrom", []):
            (reference,) = source.values()
            found |= self.sources[reference["name"]]
        fields = {"status.podIP": self.address}
        for each in container.get("env", []):
            found[each["name"]] = fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        return found

    def mounts(self, name):
        """The source, the path, and whether it is read-only."""
        return [
            (self.folder / each["name"], each["mountPath"], each.get("readOnly", False))
            for each in self.containers[name]["volumeMounts"]
        ]


def fleet_secret(folder):
    write_keys(folder / "keys")
    return {"keys": (folder / "keys").read_text(), "store-key": f"{secrets.token_hex(32)}\n"}
