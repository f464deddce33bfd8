//! The metrics exporter, with its Service, its ServiceMonitor and its proxy.

use serde_json::json;

use super::stack::{HEALTH_DIR, Stack, devices, host};
use crate::api::amd::{EXPORTER_PORT, ImageSource, POD_RESOURCES};
use crate::json::merge;
use crate::model::{Key, Kind};
use crate::operands::container::Container;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Manifest, Operand, absolute, or};

const SUFFIX: &str = "metrics-exporter";
const PORT_NAME: &str = "exporter-port";
const SERVICE_LABEL: &str = "app.kubernetes.io/service";

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.spec.metrics_exporter;
    let (port, has_proxy) = (settings.port, settings.rbac_config.enable);
    if !(1..=65535).contains(&port) {
        return Err(Invalid::new("spec.metricsExporter.port", "it must be from 1 to 65535"));
    }
    let own_port = if has_proxy { EXPORTER_PORT - i32::from(port == EXPORTER_PORT) } else { port };
    let image =
        stack.image("spec.metricsExporter.image", &settings.source, "docker.io/rocm/device-metrics-exporter:v1.5.1")?;
    let field = "spec.metricsExporter.podResourceAPISocketPath";
    let pod_resources = absolute(field, &settings.pod_resource_api_socket_path, POD_RESOURCES)?;
    let config = &settings.config.name;

    let exporter = Container::new("metrics-exporter-container", &image)
        .privileged()
        .working_dir("/root")
        .env_field("DS_NODE_NAME", "spec.nodeName")
        .env("METRICS_EXPORTER_PORT", &own_port.to_string())
        .env("AMD_EXPORTER_RELAXED_FLAGS_PARSING", "true")
        .resources(&settings.resource.amounts)
        .mounts(devices())
        .mount(host("pod-resources", pod_resources).volume.at(POD_RESOURCES))
        .mount(Volume::host_dir("health", HEALTH_DIR).at(HEALTH_DIR))
        .mount(Volume::host_dir("slurm", "/var/run/exporter").at("/var/run/exporter"))
        .mounts((!config.is_empty()).then(|| Volume::config_map("config", config).at("/etc/metrics/")));
    let pod = if has_proxy {
        let pod = stack.watcher(SUFFIX, "metrics-exporter-rbac-proxy")?;
        pod.container(exporter.args(&["--bind=127.0.0.1"])).container(proxy(stack, own_port)?)
    } else {
        stack.watcher(SUFFIX, SUFFIX)?.container(exporter.port(PORT_NAME, port))
    };
    // With a workflow, all operands have these.
    let of_sickness = stack.sickness_tolerations().into_iter().filter(|_| !stack.spec.remediation_workflow.enable);
    let pod = pod
        .annotations(&settings.pod_annotations)
        .spec(|spec| spec.host_network = settings.host_network.then_some(true))
        .tolerating(settings.tolerations.iter().cloned().chain(of_sickness));
    let name = format!("{}-{SUFFIX}", stack.name);
    Ok(stack
        .operand(pod, "spec.metricsExporter", &settings.placement)?
        .with([service(stack, &name)])
        .with(settings.prometheus.service_monitor.enable.then(|| monitor(stack, &name)))
        .with(static_authorization(stack)))
}

fn proxy(stack: &Stack, upstream: i32) -> Result<Container, Invalid> {
    let (port, settings) = (stack.spec.metrics_exporter.port, &stack.spec.metrics_exporter.rbac_config);
    let source = ImageSource { image: settings.image.clone(), ..Default::default() };
    let image =
        stack.image("spec.metricsExporter.rbacConfig.image", &source, "quay.io/brancz/kube-rbac-proxy:v0.18.1")?;
    let mut args =
        vec![format!("--upstream=http://127.0.0.1:{upstream}"), "--logtostderr=true".into(), "--v=10".into()];
    let mut mounts = Vec::new();
    if !settings.client_ca_config_map.name.is_empty() {
        let volume = Volume::config_map("client-ca", &settings.client_ca_config_map.name).needing(Some("ca.crt"));
        mounts.push(volume.at("/etc/kube-rbac-proxy/ca"));
        args.push("--client-ca-file=/etc/kube-rbac-proxy/ca/ca.crt".into());
    }
    if let Some(secret) = static_authorization(stack) {
        mounts.push(Volume::of("static-auth-config", secret.key).at("/etc/kube-rbac-proxy"));
        args.push("--config-file=/etc/kube-rbac-proxy/config.yaml".into());
    }
    args.push(format!("--{}secure-listen-address=0.0.0.0:{port}", if settings.disable_https { "in" } else { "" }));
    if !settings.disable_https && !settings.secret.name.is_empty() {
        mounts.push(Volume::of("tls-certs", Key::new(Kind::Secret, &settings.secret.name)).at("/etc/tls"));
        args.extend(["--tls-cert-file=/etc/tls/tls.crt", "--tls-private-key-file=/etc/tls/tls.key"].map(String::from));
    }
    Ok(Container::new("kube-rbac-proxy-container", &image)
        .args(&args)
        .port(PORT_NAME, port)
        .mounts(mounts.into_iter().map(|mount| mount.read_only()))
        .security(|context| (context.run_as_user, context.allow_privilege_escalation) = (Some(65532), Some(false))))
}

fn static_authorization(stack: &Stack) -> Option<Manifest> {
    let proxy = &stack.spec.metrics_exporter.rbac_config;
    let user = json!({"name": proxy.static_authorization.client_name});
    let rule = json!({"user": user, "verb": "get", "path": "/metrics", "resourceRequest": false});
    let text = json!({"authorization": {"static": [rule]}}).to_string();
    let body = json!({"data": {"config.yaml": k8s_openapi::ByteString(text.into_bytes())}});
    (proxy.enable && proxy.static_authorization.enable)
        .then(|| Manifest::new(Kind::Secret, &format!("{}-{SUFFIX}-static-auth-config", stack.name), body))
}

fn service(stack: &Stack, name: &str) -> Manifest {
    let settings = &stack.spec.metrics_exporter;
    let mut spec = json!({
        "type": or(&settings.service_type, "ClusterIP"),
        "internalTrafficPolicy": "Local",
        "selector": {"daemonset-name": stack.name, "app.kubernetes.io/name": SUFFIX},
        "ports": [{"name": PORT_NAME, "port": settings.port, "targetPort": settings.port, "protocol": "TCP"}],
    });
    if settings.service_type == "NodePort" {
        spec["externalTrafficPolicy"] = json!("Local");
        merge(&mut spec["ports"][0], &json!({"nodePort": settings.node_port}));
    }
    let metadata = json!({"labels": {SERVICE_LABEL: name}, "annotations": settings.service_annotations});
    Manifest::new(Kind::Service, name, json!({"metadata": metadata, "spec": spec}))
}

fn monitor(stack: &Stack, name: &str) -> Manifest {
    let exporter = &stack.spec.metrics_exporter;
    let (settings, proxy) = (&exporter.prometheus.service_monitor, &exporter.rbac_config);
    let scheme = if proxy.enable && !proxy.disable_https { "https" } else { "http" };
    let mut endpoint = json!({"port": PORT_NAME, "targetPort": exporter.port, "scheme": scheme});
    merge(&mut endpoint, &json!(settings.scrape));
    if proxy.enable {
        merge(&mut endpoint, &json!(settings.credentials));
    }
    let mut body = json!({
        "metadata": {"labels": {"app": "amd-device-metrics-exporter"}},
        "spec": {
            "endpoints": [endpoint],
            "namespaceSelector": {"matchNames": [stack.namespace]},
            "selector": {"matchLabels": {SERVICE_LABEL: name}},
        },
    });
    merge(
        &mut body,
        &json!({"metadata": {"labels": settings.labels}, "spec": {"attachMetadata": settings.attach_metadata}}),
    );
    Manifest::new(Kind::ServiceMonitor, name, body)
}
