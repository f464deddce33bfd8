//! The command lines and credentials of etcd and the API server.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::processes::{Processes, free_port};
use crate::{NAMESPACE, program};

/// Writes the key that signs service account tokens, and returns the admin's token.
pub fn write_credentials(directory: &Path) -> Result<String> {
    let key = rcgen::KeyPair::generate()?;
    fs::write(directory.join("signing.key"), key.serialize_pem())?;
    fs::write(directory.join("signing.pub"), key.public_key_pem())?;
    // A key that is used for nothing else is a handy source of secret bytes.
    let token: String = rcgen::KeyPair::generate()?.public_key_raw().iter().map(|byte| format!("{byte:02x}")).collect();
    fs::write(directory.join("tokens"), format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
}

/// Returns the port for its clients.
pub fn start_etcd(processes: &Processes) -> Result<u16> {
    let port = free_port()?;
    let [clients, peers] = [port, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
    let mut etcd = Command::new(program("etcd")?);
    etcd.current_dir(&processes.directory)
        .args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000"])
        .args([
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]);
    processes.serve("etcd", &mut etcd)?;
    Ok(port)
}

pub fn api_server(processes: &Processes, etcd_port: u16, address: &str, port: u16) -> Result<Command> {
    let etcd = format!("http://127.0.0.1:{etcd_port}");
    let audit = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "users": [format!("system:serviceaccount:{NAMESPACE}:gpu-operator")]}, {"level": "None"}],
    });
    fs::write(processes.directory.join("audit.json"), audit.to_string())?;
    let mut server = Command::new(program("kube-apiserver")?);
    server
        .current_dir(&processes.directory)
        .args([format!("--etcd-servers={etcd}"), format!("--bind-address={address}"), format!("--secure-port={port}")])
        .args([
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--cert-dir=.",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-signing-key-file=signing.key",
            "--service-account-key-file=signing.pub",
            "--allow-privileged",
            // As on OpenShift.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=4000",
            // This plugin taints new nodes, and only the node life-cycle controller would lift that taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            // conda-forge's etcd is too old to serve streaming lists.
            "--feature-gates=WatchList=false",
        ]);
    Ok(server)
}

pub fn write_kubeconfig(directory: &Path, server: &str, token: &str) -> Result<PathBuf> {
    let user = "lab";
    let server = json!({"server": server, "certificate-authority": directory.join("apiserver.crt")});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user, "namespace": NAMESPACE}}],
    });
    // A temporary file is readable by its owner alone.
    let (mut file, path) =
        tempfile::Builder::new().prefix(user).suffix(".kubeconfig").tempfile_in(directory)?.keep()?;
    file.write_all(config.to_string().as_bytes())?;
    Ok(path)
}
