//! The pod that has a node pull the images of its next change, and does nothing with them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Manifest, or};
use crate::hash::fingerprint;
use crate::json::{items, text};
use crate::model::{Kind, keys};

pub const TASK: &str = "pull";

#[derive(Clone, Debug)]
pub struct Pull {
    /// Each image's reference and pull policy.
    pub images: Vec<(String, String)>,
    pub secrets: Vec<String>,
    /// The service account of the pods that will use them, since pull secrets can come with an account.
    pub account: String,
    pub owners: Vec<Value>,
}

impl Pull {
    /// The pull for pods with these specs, which share an account.
    pub fn of<'s>(specs: impl IntoIterator<Item = &'s Value>, owners: Vec<Value>) -> Option<Self> {
        let (mut images, mut secrets, mut account) = (BTreeMap::new(), BTreeSet::new(), None);
        for spec in specs {
            let containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
            images.extend(
                containers
                    .map(|it| (text(&it["image"]).into(), or(text(&it["imagePullPolicy"]), "IfNotPresent").into())),
            );
            secrets.extend(items(&spec["imagePullSecrets"]).map(|secret| text(&secret["name"]).into()));
            account = spec["serviceAccountName"].as_str();
        }
        Some(Self {
            images: Vec::from_iter(images),
            secrets: Vec::from_iter(secrets),
            account: account?.into(),
            owners,
        })
    }

    /// The pod has no priority class, because a kubelet would evict other pods to make room for a critical one.
    pub fn pod(&self, node: &str, node_uid: &str) -> Manifest {
        let containers = self.images.iter().enumerate().map(|(index, (image, policy))| {
            json!({
                "name": format!("image-{index}"), "image": image, "imagePullPolicy": policy,
                // An image without `true` fails to start, which shows just as well that it has been pulled.
                "command": ["true"],
                // Where NVIDIA's runtime is the default, an image could ask it for every GPU.
                "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            })
        });
        let spec = json!({
            "nodeName": node, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
            "serviceAccountName": self.account, "automountServiceAccountToken": false, "enableServiceLinks": false,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": self.secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "containers": containers.collect::<Value>(),
        });
        let name = format!("gpu-pull-{}", fingerprint(&format!("{node_uid}/{spec}")));
        let metadata = json!({"labels": {keys::TASK: TASK}, "ownerReferences": self.owners});
        Manifest::new(Kind::Pod, &name, json!({"metadata": metadata, "spec": spec}))
    }
}
