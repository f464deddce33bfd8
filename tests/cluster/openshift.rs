use lab::{Cluster, Node, Result};
use serde_json::json;

use crate::scene::{Scene, gpu_operator};

#[test]
fn on_openshifts_apis_containers_and_machines_get_ready_with_the_toolkit_constraints_and_monitoring() -> Result<()> {
    let node = |workload: &str| {
        let node = Node::gpu(workload).os("rhcos", "4.18").label("nvidia.com/gpu.workload.config", workload);
        node.label("feature.node.kubernetes.io/system-os_release.OSTREE_VERSION", "418.94.1-0")
    };
    let cluster = Cluster::reused(&["container", "vm-passthrough", "vm-vgpu"].map(node))?;
    for (api, kind, plural, scope) in [
        ("config.openshift.io/v1", "ClusterVersion", "clusterversions", "Cluster"),
        ("config.openshift.io/v1", "Proxy", "proxies", "Cluster"),
        ("image.openshift.io/v1", "ImageStream", "imagestreams", "Namespaced"),
        ("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", "Cluster"),
        ("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules", "Namespaced"),
    ] {
        cluster.serve_kind(api, kind, plural, scope)?;
    }
    cluster.kubectl("create namespace openshift")?;
    cluster.apply(
        "---\n{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}, \
         status: {history: [{state: Completed, version: 4.18.3}]}}\n---\n\
         {apiVersion: config.openshift.io/v1, kind: Proxy, metadata: {name: cluster}, spec: {trustedCA: {name: ca}}}\n---\n\
         {apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {name: driver-toolkit, namespace: openshift}, \
         spec: {tags: [{name: 418.94.1-0, from: {name: 'r.example/dtk:418'}}]}}",
    )?;
    let manager = json!({"enabled": true, "repository": "r.example", "version": "580.1.1"});
    let scene = Scene::on(
        cluster,
        json!({"platform": {"openshift": true}, "sandboxWorkloads": {"enabled": true}, "vgpuManager": manager}),
    )?;
    scene.wait_until_ready()?;
    scene.wait_for_silence()?;

    let made =
        scene.kubectl("get daemonsets,securitycontextconstraints,prometheusrules,rolebindings,configmaps -o name")?;
    for name in [
        "daemonset.apps/nvidia-driver-daemonset-418.94.1-0",
        "daemonset.apps/nvidia-vgpu-manager-daemonset-418.94.1-0",
        "openshift.io/nvidia-vfio-manager",
        "coreos.com/nvidia-gpu-operator-metrics",
        "k8s.io/prometheus-k8s",
        "configmap/gpu-operator-trusted-ca",
    ] {
        assert!(made.contains(name), "{name} is not in {made}");
    }
    let may_run = "auth can-i use securitycontextconstraints.security.openshift.io/privileged --as=system:serviceaccount:gpu-operator:nvidia-driver";
    assert_eq!(scene.kubectl(may_run)?.trim(), "yes");
    let (_, metrics) = scene.operator.get(scene.operator.metrics_port, "/metrics")?;
    assert!(metrics.contains("\ngpu_operator_openshift_driver_toolkit_enabled 1"));
    let (_, images) = gpu_operator(&scene, "images --from-cluster", "")?;
    assert!(
        ["r.example/dtk:418", "r.example/vgpu-manager:580.1.1-rhcos4.18", "kubevirt-gpu-device-plugin"]
            .iter()
            .all(|image| images.contains(image)),
        "{images}"
    );

    let change = json!({"metadata": {"labels": {"nvidia.com/gpu.workload.config": "vm-vgpu"}}});
    scene.start_jobs(&["container"])?;
    scene.api.patch("/api/v1/nodes/container", &change)?;
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""desired":2,"name":"vgpu-manager","ready":2"#])?;
    assert_eq!(scene.gone_in_steps()[..3], ["train-container", "operands-container", "driver-container"]);
    scene.assert_rbac_sufficed()
}
