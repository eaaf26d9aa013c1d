"""A namespace of a test's own, and a daemon's way into it under contrib's RBAC."""

import base64
import json
import secrets
from pathlib import Path

import yaml

from sweepd_plugins.executors.kubernetes import KubernetesConfig
from sweepd_plugins.executors.kubernetes.api import path_of
from tests.support.daemon import wait_for

CONTRIB = Path(__file__).resolve().parents[3] / "contrib/kubernetes"
RBAC = "rbac.authorization.k8s.io/v1"


class Namespace:
    def __init__(self, cluster, folder):
        self.cluster, self.api, self.image = cluster, cluster.api, cluster.image
        self.name = f"sweepd-test-{secrets.token_hex(4)}"
        self.kubeconfig = folder / "kubeconfig"
        self._token_file = folder / "token"
        self._token_anchor = None
        self._secrets = {}
        self._elsewhere = []

    def __enter__(self):
        self.kubeconfig.parent.mkdir(parents=True, exist_ok=True)
        self.cluster.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}}
        )
        self.grant("rbac.yaml")
        wait_for(lambda: self.api.get(self.path("serviceaccounts") + "/default"))
        self.rotate_token()
        self.connect_through(None)
        return self

    def __exit__(self, *error):
        self.api.delete(self.path("jobs", "batch/v1"))
        self.api.delete(self.path("pods"), gracePeriodSeconds=0)
        for path in self._elsewhere:
            self.api.delete(path)
        # Deleting it sweeps every kind of resource, which a throw-away cluster can be spared.
        if self.cluster.folder is None:
            self.api.delete(f"{path_of('namespaces', None)}/{self.name}")

    def path(self, plural, api_version="v1"):
        return path_of(plural, self.name, api_version)

    def list(self, plural, api_version="v1", **query):
        return list(self.api.items(self.path(plural, api_version), **query))

    def create(self, kind, name, api_version="v1", **content):
        resource = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}
        return self.cluster.create(resource, self.name)

    def grant(self, file):
        text = (CONTRIB / file).read_text().replace("bench}", f"{self.name}}}")
        for resource in yaml.safe_load_all(text.replace("-bench\n", f"-{self.name}\n")):
            kind, metadata = resource["kind"], resource["metadata"]
            home = None if kind.startswith("Cluster") else metadata.get("namespace", self.name)
            self.cluster.create(resource, home)
            if kind.endswith("Binding") and home != self.name:
                self._elsewhere.append(
                    f"{path_of(f'{kind.lower()}s', home, RBAC)}/{metadata['name']}"
                )

    def allow(self, group, plural, *verbs):
        name = f"also-{plural}"
        rule = {"apiGroups": [group], "resources": [plural], "verbs": verbs}
        role = {"apiGroup": RBAC.split("/")[0], "kind": "Role", "name": name}
        self.create("Role", name, RBAC, rules=[rule])
        account = {"kind": "ServiceAccount", "name": "sweepd"}
        self.create("RoleBinding", name, RBAC, roleRef=role, subjects=[account])

    def add_secret(self, name, value):
        """Make a Secret, and list it in the config under the same name."""
        self.create("Secret", name, stringData={"value": value})
        self._secrets[name] = {"name": name, "key": "value"}

    def rotate_token(self):
        """Write a new token to the kubeconfig's token file, and revoke the one before."""
        old, self._token_anchor = self._token_anchor, f"token-{secrets.token_hex(4)}"
        self.create("Secret", self._token_anchor)
        anchor = {"apiVersion": "v1", "kind": "Secret", "name": self._token_anchor}
        path = f"{self.path('serviceaccounts')}/sweepd/token"
        token = self.api.create(path, {"spec": {"boundObjectRef": anchor}})["status"]["token"]
        self._token_file.write_text(f"{token}\n")
        if old:
            self.api.delete(f"{self.path('secrets')}/{old}")

    def connect_through(self, url):
        """Write the kubeconfig, for the API server itself or for a proxy at `url`."""
        configuration = self.cluster.connection.configuration
        cluster = {"server": url or configuration.host}
        if configuration.ssl_ca_cert:
            authority = Path(configuration.ssl_ca_cert).read_bytes()
            cluster["certificate-authority-data"] = base64.b64encode(authority).decode()
        context = {"cluster": "test", "user": "sweepd", "namespace": self.name}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "sweepd", "user": {"tokenFile": str(self._token_file)}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))

    def config(self, **keys):
        return KubernetesConfig(kubeconfig=str(self.kubeconfig), secrets=self._secrets, **keys)

    def config_toml(self, name="cluster", **keys):
        """The `[executors.NAME]` table of a config.toml. Sweeps need `image = self.image` too."""
        table = {"type": "kubernetes", "kubeconfig": str(self.kubeconfig), **keys}
        for secret, reference in self._secrets.items():
            table |= {f"secrets.{secret}.{key}": value for key, value in reference.items()}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        return f"[executors.{name}]\n{''.join(lines)}"

    def leftovers(self):
        """The names of the resources that a daemon has made and not removed."""
        made = [
            *self.list("jobs", "batch/v1"),
            *self.list("pods"),
            *self.list("services"),
            *self.list("deployments", "apps/v1"),
            *self.list("configmaps", labelSelector="sweepd/batch"),
        ]
        return [resource["metadata"]["name"] for resource in made]
