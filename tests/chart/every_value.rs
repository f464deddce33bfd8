//! Changing any of the chart's values changes what it renders, or the value is on the list below. The planner's
//! `every_field` tests what then becomes of a resource's fields.

use serde_json::{Value, json};

use crate::helm;

const WITHOUT_EFFECT: [(&str, &str); 2] = [
    ("driver.nvidiaDriverCRD.nodeSelector", "a default NVIDIADriver takes the nodes that no other selects"),
    ("ignoredValues", "it only lifts a refusal"),
];

type Leaf = (Vec<String>, Value);

fn leaves(path: &[String], value: &Value) -> Vec<Leaf> {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields
            .iter()
            .flat_map(|(name, inner)| leaves(&[path, std::slice::from_ref(name)].concat(), inner))
            .collect(),
        None => vec![(path.to_vec(), value.clone())],
    }
}

/// Another valid value, with `mark` in it wherever text is free.
fn changed((path, default): &Leaf, mark: &str) -> Value {
    let name = path.last().unwrap().as_str();
    match (name, default) {
        ("acceptDefaults", _) => json!(env!("CARGO_PKG_VERSION")),
        ("dra" | "notices", _) => json!(true),
        ("nodePools", _) => json!([{"name": mark}]),
        ("readers", _) => json!([{"kind": "Group", "name": mark}]),
        (_, Value::Bool(is_on)) => json!(!is_on),
        (_, Value::Number(number)) => json!(number.as_i64().unwrap() + 1),
        ("imagePullPolicy", _) => json!("Never"),
        ("cloudNoticeLead", _) => json!("2h"),
        ("updateStrategy", _) => json!("OnDelete"),
        ("maxUnavailable", _) => json!("3"),
        ("kernelModuleType", _) => json!("open"),
        ("driverType", _) => json!("vgpu"),
        ("strategy", _) => json!("mixed"),
        ("defaultWorkload", _) => json!("vm-vgpu"),
        ("mode", _) => json!("kata"),
        ("defaultMode", _) => json!("off"),
        ("level", _) => json!("debug"),
        ("timeEncoding", _) => json!("nano"),
        ("default", _) if default == "all-disabled" => json!(""),
        ("env", _) => json!([{"name": mark}]),
        ("tolerations", _) => json!([{"key": mark}]),
        ("relabelings", _) => json!([{"targetLabel": mark}]),
        ("preferredDuringSchedulingIgnoredDuringExecution", _) => json!([{"weight": 2, "preference": {}}]),
        ("extraObjects", _) => json!([{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": mark}}]),
        ("resources", _) => json!({"limits": {mark: "1"}}),
        ("featureGates", _) => json!({mark: true}),
        ("kubeletPlugin" | "controller", _) => json!({"env": [{"name": mark}]}),
        ("internalTrafficPolicy", _) => json!("Local"),
        ("config", Value::Object(_)) => json!({"artifactsDir": mark}),
        ("data", Value::Object(_)) => json!({"config.yaml": mark}),
        (_, Value::Object(_)) => json!({mark: "x"}),
        (_, Value::Array(_)) => json!([mark]),
        _ if default.as_str().is_some_and(|text| text.starts_with('/')) => json!(format!("/{mark}")),
        _ => json!(mark),
    }
}

fn with(scene: &Value, changes: &[(&Leaf, Value)]) -> Result<Value, String> {
    let mut values = scene.clone();
    for ((path, _), value) in changes {
        *path.iter().fold(&mut values, |block, name| &mut block[name]) = value.clone();
    }
    helm(&values.to_string())
}

#[test]
fn each_value_changes_what_the_chart_renders_or_is_listed_as_without_effect() {
    let defaults = |chart: &str| {
        let file = std::fs::read_to_string(lab::repository().join("charts").join(chart).join("values.yaml")).unwrap();
        serde_yaml::from_str(&file).unwrap()
    };
    let mut idle = leaves(&[], &defaults("gpu-operator"));
    idle.extend(leaves(&["amd".into()], &defaults("gpu-operator/charts/amd")));
    idle.extend(leaves(&["kmm".into()], &defaults("gpu-operator/charts/kmm")));
    let files = |name| json!({"config": {"create": true, "name": name, "data": {"config.yaml": "x"}}});
    let scenes = [
        json!({"amd": {"enabled": true}, "kmm": {"enabled": true}, "monitoring": {"prometheusRule": {"enabled": true}, "dashboard": {"enabled": true}}}),
        json!({
            "amd": {"enabled": true}, "clusterPolicy": {"deployCR": false}, "gpuCluster": {"deployCR": true},
            "driver": {"nvidiaDriverCRD": {"enabled": true}}, "devicePlugin": files("a"), "migManager": files("b"),
            "node-feature-discovery": {"gc": {"serviceAccount": {"name": "c"}}, "worker": {"serviceAccount": {"name": "d"}}},
            "dcgmExporter": {"config": {"create": true, "name": "metrics", "data": "x"}},
        }),
    ];
    for scene in &scenes {
        // The values that take a mark are tried together, since a run of Helm for each would take minutes.
        let mark = |index: usize| format!("mark{index}x");
        let marked: Vec<_> = idle.iter().enumerate().map(|(index, leaf)| (leaf, changed(leaf, &mark(index)))).collect();
        let marked: Vec<_> = marked.into_iter().filter(|(_, value)| value.to_string().contains("mark")).collect();
        let (before, rendered) = (with(scene, &[]).unwrap(), with(scene, &marked).unwrap().to_string());
        let mut marks = (0..).map(mark);
        idle.retain(|_| !rendered.contains(&marks.next().unwrap()));
        idle.retain(|leaf| {
            let current = leaf.0.iter().try_fold(scene, |block, name| block.get(name)).unwrap_or(&leaf.1);
            let value = changed(&(leaf.0.clone(), current.clone()), "mark");
            !with(scene, &[(leaf, value)]).is_ok_and(|after| after != before)
        });
    }
    assert_eq!(idle.iter().map(|(path, _)| path.join(".")).collect::<Vec<_>>(), WITHOUT_EFFECT.map(|(path, _)| path));
}
