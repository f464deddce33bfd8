use lab::{Cluster, Node, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{POLICY, Scene, gpu_nodes, gpu_operator, program};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[test]
fn old_and_missing_crds_are_brought_up_to_date_unless_that_is_turned_off() -> Result<()> {
    let cluster = Cluster::start(&gpu_nodes(1))?;
    cluster.install(&json!({"operator": {"upgradeCRD": false}}))?;
    let path = format!("{CRDS}/clusterpolicies.nvidia.com");
    let mut versions = cluster.api.get(&path)?["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
        .as_object_mut()
        .unwrap()
        .remove("components");
    cluster.api.patch(&path, &json!({"spec": {"versions": versions}}))?;
    cluster.kubectl("delete crd nodefeaturegroups.nfd.k8s-sigs.io")?;

    let mut scene = Scene { operator: cluster.run_operator(program())?, cluster };
    scene.wait_until_ready()?;
    scene.wait_for_silence()?;
    assert_eq!(scene.api.get(POLICY)?["status"]["components"], Value::Null);

    scene.operator.signal("TERM")?;
    scene.operator.wait_for_exit()?;
    scene.install(&json!({}))?;
    scene.operator = scene.run_operator(program())?;
    scene.wait_until_it_says(&[r#""components""#])?;
    scene.kubectl("get crd nodefeaturegroups.nfd.k8s-sigs.io")?;
    scene.assert_rbac_sufficed()?;

    assert_eq!(gpu_operator(&scene, "delete-crds", "")?.0, 0);
    let staying = [["nfd.k8s-sigs.io"; 3].as_slice(), &["resource.nvidia.com"; 2]].concat();
    wait_for("only the CRDs of NFD and of compute domains to stay", || {
        let mut groups: Vec<_> = scene.api.list(CRDS)?.iter().map(|crd| crd["spec"]["group"].clone()).collect();
        groups.sort_by_key(Value::to_string);
        Ok(groups == staying)
    })
}

#[test]
fn cleanup_removes_what_the_operator_added_and_nothing_else() -> Result<()> {
    let chosen = Node::gpu("chosen")
        .label("nvidia.com/mig.config", "all-disabled")
        .label("nvidia.com/gpu.deploy.dcgm", "false")
        .label("nvidia.com/gpu.deploy.driver", "true")
        .label("nvidia.com/gpu.deploy.nvsm", "true")
        .label("nvidia.com/gpu-driver-upgrade.skip", "true");
    let cluster = Cluster::start(&[chosen, Node::cpu("cpu"), Node::gpu("plain")])?;
    let marks = |cluster: &Cluster| {
        let of = |node: &Value| json!([node["metadata"]["labels"], node["metadata"]["annotations"]]);
        Ok::<_, lab::Error>(cluster.api.list("/api/v1/nodes")?.iter().map(of).collect::<Vec<_>>())
    };
    // The MIG manager would leave a state of its own.
    cluster.leave_programs_out();
    let at_first = marks(&cluster)?;
    let scene = Scene::on(cluster, json!({"driver": {"nvidiaDriverCRD": {"enabled": true}}}))?;
    scene.wait_for_drivers(&["595.91.07-ubuntu22.04"; 2])?;
    scene.kubectl("label node plain --overwrite --field-manager=driver-manager nvidia.com/gpu.deploy.dcgm=paused-for-driver-upgrade")?;
    wait_for("the pause to be noted", || Ok(json!(marks(&scene)?).to_string().contains("paused-since")))?;
    let installed = marks(&scene)?;

    let (code, said) = gpu_operator(&scene, "cleanup", "")?;
    assert!(code == 1 && said.contains(r#"the ClusterPolicy "cluster-policy" exists"#), "{said}");
    scene.run("helm", &["uninstall", "gpu-operator"], "")?;
    wait_for("the pods to go", || Ok(scene.api.list("/api/v1/pods")?.is_empty()))?;
    let (code, said) = gpu_operator(&scene, "cleanup --dry-run", "")?;
    assert!(
        code == 0 && said.contains("plain: gpu-operator/driver-variant") && said.ends_with("cleaned: 2\n"),
        "{said}"
    );
    assert_eq!(marks(&scene)?, installed);

    assert_eq!(gpu_operator(&scene, "cleanup", "")?.0, 0);
    assert_eq!(marks(&scene)?, at_first);
    assert_eq!(gpu_operator(&scene, "cleanup", "")?, (0, "Nodes cleaned: 0\n".into()));
    Ok(())
}
