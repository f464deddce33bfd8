//! How far each order has come on a node. It is one annotation, and changes in the same write as the node's record.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::keys::upkeep::PROGRESS;
use crate::plan::node::Draft;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Progress {
    Held,
    /// The pod with this name may take until this time, in Unix seconds.
    Running {
        pod: String,
        until: i64,
        /// Whether a reboot is to follow, even if the order has gone by then.
        #[serde(default)]
        reboots: bool,
        /// The fingerprint of the container that the pod was made from.
        #[serde(default)]
        container: String,
    },
    /// The node has yet to leave the boot with this ID.
    Rebooting {
        boot: String,
    },
    Verifying,
    /// It stays for as long as the order does, so that the node is not taken again.
    Done,
    /// The container has failed under this generation of the order's spec.
    Failed {
        generation: i64,
        why: String,
        pod: String,
    },
}

/// By the order's ID.
#[derive(Clone, Default)]
pub struct Marks(pub BTreeMap<String, Progress>);

impl Marks {
    /// Marks that cannot be read count as lost.
    pub fn of(draft: &Draft) -> Self {
        Self(draft.annotation(PROGRESS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    pub fn with(&self, id: &str, progress: Progress) -> Self {
        let mut marks = self.clone();
        marks.0.insert(id.into(), progress);
        marks
    }

    pub fn text(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| json!(self.0).to_string())
    }
}
