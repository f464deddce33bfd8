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

/// What is known of a node before the queue has moved it.
pub struct Listed<'a> {
    /// The state to show while the node is idle. It is empty for a node that has no driver of ours and gets none.
    resting_state: Option<&'static str>,
    loaded: Option<&'a Loaded>,
}

impl<'a> Listed<'a> {
    pub fn of(member: &Member<'_, 'a>) -> Self {
        Self { resting_state: member.resting_state(), loaded: member.loaded }
    }

    pub fn driverless() -> Self {
        Self { resting_state: Some(""), loaded: None }
    }
}

pub fn count(members: &[Member], report: &mut Report) {
    let count = |test: fn(&Member) -> bool| {
        i32::try_from(members.iter().filter(|member| test(member)).count()).unwrap_or(i32::MAX)
    };
    if !members.is_empty() {
        let (ready, desired) = (count(|member| member.unsettled().is_none()), count(|_| true));
        report.components.push(ComponentStatus { name: COMPONENT.into(), ready, desired, ..Default::default() });
    }
}

pub fn list(mut nodes: Vec<(&Draft, Phase, Listed)>, report: &mut Report) {
    nodes.sort_by_key(|(_, phase, _)| phase.urgency());
    let listed = &mut report.amd.node_module_status;
    for (draft, phase, member) in nodes.into_iter().take(MOST_NODES_LISTED) {
        let state = draft.disruption(Vendor::Amd);
        let started = state.and_then(|state| Timestamp::from_second(state.started).ok());
        let mut entry = NodeModule {
            status: member
                .resting_state
                .filter(|_| phase == Phase::Idle)
                .unwrap_or(mirror::name(Vendor::Amd, phase))
                .into(),
            upgrade_start_time: started
                .map(|time| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
                .unwrap_or_default(),
            boot_id: state.and_then(|state| state.applied.get(DRIVER)).cloned().unwrap_or_default(),
            ..Default::default()
        };
        if let Some(loaded) = member.loaded {
            [entry.container_image, entry.kernel_version, entry.last_transition_time] =
                [&loaded.image, &loaded.kernel, &loaded.since].map(String::clone);
        }
        listed.insert(draft.node.name.clone(), entry);
    }
}
