//! A ResourceClaim, for telling whether the pods that hold it use a GPU.

use super::{Row, Vendor, View};
use crate::json::{Shallow, items, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The claim's `namespace/name`.
    pub name: String,
    /// The UIDs of the pods that it is reserved for.
    pub holders: Vec<String>,
    /// The makers of the GPUs among its devices.
    pub vendors: Vec<Vendor>,
}

impl View for Claim {
    type Wire = Shallow;

    fn row(Shallow(claim): Shallow) -> Row<Self> {
        let (metadata, status) = (&claim["metadata"], &claim["status"]);
        let devices = items(&status["allocation"]["devices"]["results"]);
        let view = Self {
            name: format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])),
            holders: items(&status["reservedFor"]).map(|holder| text(&holder["uid"]).into()).collect(),
            vendors: devices.filter_map(|device| Vendor::of_driver(text(&device["driver"]))).collect(),
        };
        Row::new(view.name.clone(), text(&metadata["resourceVersion"]), view)
    }

    /// A claim changes with each job that starts or ends, and a node that waits for a job sees its pod go.
    fn is_minor_change(&self, _before: Option<&Self>) -> bool {
        true
    }
}
