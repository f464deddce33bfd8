//! Reads the notice of a host's maintenance that GKE, AKS or AWS's termination handler has put on a node.

use super::{Order, Terms, Work};
use crate::plan::Pass;
use crate::plan::disruption::Mandate;
use crate::plan::jobs::Clear;
use crate::plan::status::rfc3339;
use crate::snapshot::Node;

/// A label with the Unix time at which the maintenance's window opens.
const GKE_TIME: &str = "cloud.google.com/scheduled-maintenance-time";
/// These say that the node is about to go down, and give no time.
const TAINTS: [(&str, &str); 3] = [
    ("cloud.google.com/impending-node-termination", "Google's"),
    ("aws-node-termination-handler/scheduled-maintenance", "AWS's"),
    ("aws-node-termination-handler/spot-itn", "AWS's"),
];
const AKS_CONDITION: &str = "VMEventScheduled";
/// Azure's other kind of event is a `Freeze` of some seconds, which jobs outlive.
const AKS_EVENTS: [&str; 4] = ["Reboot", "Redeploy", "Preempt", "Terminate"];
/// A notice whose time is this long past has been left behind.
const STALE_SECONDS: i64 = 24 * 3600;

/// The time in a message such as `Reboot Scheduled: Tue, 05 Jan 2027 09:00:00 GMT`.
fn time_in(message: &str) -> Option<i64> {
    let end = message.find(" GMT")? + " GMT".len();
    let date = message.get(end.checked_sub("Tue, 05 Jan 2027 09:00:00 GMT".len())?..end)?;
    Some(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?.as_second())
}

/// Whose maintenance it is, and when it begins if that is known.
fn notice(node: &Node) -> Option<(&'static str, Option<i64>)> {
    let tainted = TAINTS.iter().find(|(key, _)| node.taints.iter().any(|taint| taint.key == *key));
    let of_google = || Some(("Google's", Some(node.labels.get(GKE_TIME)?.parse().ok()?)));
    let of_azure = || {
        let message = node.complaints.get(AKS_CONDITION)?;
        let is_meant = node.conditions.get(AKS_CONDITION) == Some("True") && !message.contains("Cancel");
        (is_meant && AKS_EVENTS.iter().any(|event| message.contains(event))).then(|| ("Azure's", time_in(message)))
    };
    tainted.map(|(_, whose)| (*whose, None)).or_else(of_google).or_else(of_azure)
}

/// The node is held until its notice has gone. Only its jobs are evicted, and the cloud sees to the other pods.
pub fn order<'a>(pass: &mut Pass, node: &'a Node) -> Option<Order<'a>> {
    let lead = pass.settings.cloud_lead;
    let (whose, time) = notice(node).filter(|_| lead > 0)?;
    pass.plan.singled_out.insert(node.name.clone());
    if time.is_some_and(|time| pass.has_come(time.saturating_add(STALE_SECONDS))) {
        return None;
    }
    let when = time.map(|time| format!(" at {}", rfc3339(time))).unwrap_or_default();
    Some(Order {
        // A notice that is put off is another one, and its node returns meanwhile.
        id: format!("cloud/{}/{}", node.name, time.unwrap_or_default()),
        purpose: format!("{whose} maintenance of its host{when}"),
        work: Some(Work::Hold),
        terms: Terms { mandate: Mandate::Deadline, clear: Clear::Jobs, ..Terms::default() },
        not_before: time.map_or(0, |time| time.saturating_sub(lead)),
        nodes: vec![&node.name],
        ..Order::default()
    })
}
