//! What a DeviceConfig's status says of each node's driver.

use k8s_openapi::jiff::Timestamp;

use super::driver::COMPONENT;
use super::member::Member;
use crate::api::ComponentStatus;
use crate::api::amd::NodeModule;
use crate::model::keys::amd;
use crate::plan::disruption::Upgradable;
use crate::plan::status::Report;

/// etcd stores no object over 1.5 MiB.
const MOST_NODES_LISTED: usize = 1000;

/// `driverless` are the nodes that have no driver of ours and get none.
pub fn list(members: &[Member], driverless: &[&str], report: &mut Report) {
    let count = |test: fn(&Member) -> bool| {
        i32::try_from(members.iter().filter(|member| test(member)).count()).unwrap_or(i32::MAX)
    };
    if !members.is_empty() {
        let (ready, desired) = (count(|member| member.unsettled().is_none()), count(|_| true));
        report.components.push(ComponentStatus { name: COMPONENT.into(), ready, desired, ..Default::default() });
    }
    let mut by_urgency: Vec<_> = members.iter().collect();
    by_urgency.sort_by_key(|member| std::cmp::Reverse(member.progress().state));
    let listed = &mut report.amd.node_module_status;
    for member in by_urgency.into_iter().take(MOST_NODES_LISTED) {
        let started =
            member.draft.annotation(amd::STARTED).and_then(|time| Timestamp::from_second(time.parse().ok()?).ok());
        let mut entry = NodeModule {
            status: member.state().1.into(),
            upgrade_start_time: started
                .map(|time| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
                .unwrap_or_default(),
            boot_id: member.draft.annotation(amd::BOOT).unwrap_or_default().into(),
            ..Default::default()
        };
        if let Some(loaded) = member.loaded {
            [entry.container_image, entry.kernel_version, entry.last_transition_time] =
                [&loaded.image, &loaded.kernel, &loaded.since].map(String::clone);
        }
        listed.insert(member.draft.node.name.clone(), entry);
    }
    let room = MOST_NODES_LISTED - listed.len();
    listed.extend(driverless.iter().take(room).map(|node| ((*node).into(), NodeModule::default())));
}
