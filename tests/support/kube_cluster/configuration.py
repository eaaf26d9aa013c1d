"""The files and flags that the cluster's components start with."""

import json

from tests.support.kube_cluster.commands import run
from tests.support.kube_cluster.images import IMAGE, busybox_archive
from tests.support.kube_cluster.programs import CACHE

NODE = "node"
# These addresses exist only inside the cluster's network namespace.
NODE_IP, POD_SUBNET = "10.88.0.1", "10.88.0.0/16"
API_IP, SERVICE_SUBNET = "10.96.0.1", "10.96.0.0/24"
COMPONENTS = ["etcd", "containerd", "kube-apiserver", "kube-controller-manager",
              "kube-scheduler", "kubelet"]  # fmt: skip


def kubeconfig(state, server, token):
    cluster = {"server": server, "certificate-authority": f"{state}/tls.crt"}
    return json.dumps({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }, indent=2)  # fmt: skip


def write_configuration(state, token):
    # One self-signed certificate serves as CA, server and client certificate.
    run("openssl", "req", "-x509", "-nodes", "-days", "365", "-subj", "/CN=kube-cluster",
        "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
        "-addext", f"subjectAltName=IP:127.0.0.1,IP:{NODE_IP},IP:{API_IP}",
        "-addext", "keyUsage=critical,digitalSignature,keyCertSign",
        "-keyout", state / "tls.key", "-out", state / "tls.crt")  # fmt: skip
    (state / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (state / "kubeconfig").write_text(kubeconfig(state, f"https://{API_IP}", token))
    (state / "image.tar").write_bytes(busybox_archive())

    (state / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": POD_SUBNET, "routes": [{"dst": "0.0.0.0/0"}]}
    (state / "cni/pods.conflist").write_text(json.dumps({
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [{"type": "bridge", "bridge": "pods", "ipam": addresses}],
    }))  # fmt: skip

    (state / "containerd.toml").write_text(f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true  # lowering the score needs CAP_SYS_RESOURCE
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{CACHE}/debian/usr/lib/cni"
conf_dir = "{state}/cni"
""")

    (state / "kubelet.json").write_text(json.dumps({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "tlsCertFile": f"{state}/tls.crt",
        "tlsPrivateKeyFile": f"{state}/tls.key",
        "authentication": {"x509": {"clientCAFile": f"{state}/tls.crt"}},
        "authorization": {"mode": "AlwaysAllow"},
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # A fairly full host disk must not evict pods or delete the only image.
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }))  # fmt: skip


def component_flags(state):
    """Rate limits, back-offs and garbage collection keep their defaults, as in production."""
    certificate, key = state / "tls.crt", state / "tls.key"
    client = f"--kubeconfig={state}/kubeconfig"
    controller = [client, "--leader-elect=false", "--secure-port=0"]
    # Before 3.4.31, etcd cannot report watch progress on request, and a watch without a
    # resourceVersion fails (500 or 504). Hence the frequent reports and WatchList=false.
    return {
        "etcd": ["--data-dir=/var/lib/etcd", "--logger=zap",
                 "--experimental-watch-progress-notify-interval=500ms",
                 "--listen-client-urls=http://127.0.0.1:2379",
                 "--advertise-client-urls=http://127.0.0.1:2379",
                 "--listen-peer-urls=http://127.0.0.1:2380"],
        "containerd": [f"--config={state}/containerd.toml"],
        "kube-apiserver": [
            "--etcd-servers=http://127.0.0.1:2379", "--feature-gates=WatchList=false",
            "--secure-port=443", f"--advertise-address={NODE_IP}",
            f"--service-cluster-ip-range={SERVICE_SUBNET}",
            f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}",
            f"--token-auth-file={state}/tokens.csv", "--authorization-mode=RBAC",
            f"--service-account-issuer=https://{API_IP}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            f"--kubelet-client-certificate={certificate}", f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement"],  # as OpenShift does
        "kube-controller-manager": [
            *controller, f"--root-ca-file={certificate}",
            f"--service-account-private-key-file={key}",
            "--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins"],
        "kube-scheduler": controller,
        "kubelet": [client, f"--config={state}/kubelet.json", f"--node-ip={NODE_IP}"],
    }  # fmt: skip
