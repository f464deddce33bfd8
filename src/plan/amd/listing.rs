//! What a DeviceConfig's status says of each node's driver.

use k8s_openapi::jiff::Timestamp;

use super::driver::COMPONENT;
use super::member::Member;
use crate::api::ComponentStatus;
use crate::api::amd::NodeModule;
use crate::plan::node::{DRIVER, Draft, Phase, mirror};
use crate::plan::status::Report;
use crate::snapshot::{Loaded, Vendor};

/// etcd stores no object over 1.5 MiB.
const MOST_NODES_LISTED: usize = 1000;

/// The state to show while a node is idle, if that is not its last upgrade's. It is empty for a node that has no driver of
/// ours and gets none.
pub type RestingState = Option<&'static str>;

pub fn count(members: &[Member], report: &mut Report) {
    let count = |test: fn(&Member) -> bool| {
        let nodes: usize = members.iter().filter(|member| test(member)).map(|member| member.draft.node.weight()).sum();
        i32::try_from(nodes).unwrap_or(i32::MAX)
    };
    if !members.is_empty() {
        let (ready, desired) = (count(|member| member.unsettled().is_none()), count(|_| true));
        report.components.push(ComponentStatus { name: COMPONENT.into(), ready, desired, ..Default::default() });
    }
}

/// `loaded` gives the driver that KMM has loaded on a node.
pub fn list<'a>(
    nodes: impl Iterator<Item = (&'a Draft<'a>, Phase, RestingState)>,
    loaded: impl Fn(&str) -> Option<&'a Loaded>,
    report: &mut Report,
) {
    let mut named = Vec::new();
    for (draft, phase, resting_state) in nodes {
        named.extend(draft.node.names().take(MOST_NODES_LISTED).map(|name| (name, draft, phase, resting_state)));
    }
    named.sort_by_key(|(name, _, phase, resting_state)| (phase.urgency(), *resting_state == Some(""), *name));
    let entries = named.into_iter().take(MOST_NODES_LISTED).map(|(name, draft, phase, resting_state)| {
        let state = draft.disruption(Vendor::Amd);
        let started = state.and_then(|state| Timestamp::from_second(state.started).ok());
        let mut entry = NodeModule {
            status: resting_state.filter(|_| phase == Phase::Idle).unwrap_or(mirror::name(Vendor::Amd, phase)).into(),
            upgrade_start_time: started
                .map(|time| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
                .unwrap_or_default(),
            boot_id: state.and_then(|state| state.applied.get(DRIVER)).cloned().unwrap_or_default(),
            ..Default::default()
        };
        if let Some(loaded) = loaded(name).filter(|_| resting_state != Some("")) {
            [entry.container_image, entry.kernel_version, entry.last_transition_time] =
                [&loaded.image, &loaded.kernel, &loaded.since].map(String::clone);
        }
        (name.clone(), entry)
    });
    report.amd.node_module_status = entries.collect();
}
