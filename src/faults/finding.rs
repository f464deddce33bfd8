//! What the agent tells the operator, as a node's condition.

use serde_json::{Value, json};

use crate::api::Remedy;
use crate::model::keys::health::FAULT;

/// What follows this in a message is for people. It holds a record of the log, in which a workload chooses some bytes.
const DETAILS: &str = " -- ";
/// How many of a condition's faults are read. It is more than an agent keeps, and bounds the node's record.
const MOST_FAULTS: usize = 128;
const REMEDIES: [Remedy; 4] = [Remedy::ResetWhenIdle, Remedy::Reset, Remedy::Reboot, Remedy::Person];

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Finding {
    Well,
    /// The agent cannot tell, and the text says why.
    Unknown(String),
    /// Each fault's remedy and evidence, and what a vendor would ask about the first.
    Fault(Vec<(Remedy, String)>, String),
}

fn boot_mark(boot: &str) -> String {
    format!(" (boot {boot})")
}

/// The condition's reason has the gravest remedy, and a fault with another has this after its evidence.
fn remedy_mark(remedy: Remedy) -> String {
    format!(" [{remedy:?}]")
}

impl Finding {
    /// The condition without its times. It names the boot, since it stays on the node through a reboot.
    pub fn condition(&self, boot: &str) -> Value {
        let (status, reason, text) = match self {
            Self::Well => ("False", "NoFault".into(), "no fault is known".into()),
            Self::Unknown(why) => ("Unknown", "NoAnswer".into(), why.clone()),
            Self::Fault(faults, details) => {
                let gravest = faults.iter().map(|(remedy, _)| *remedy).max().unwrap_or_default();
                let mark = |remedy: Remedy| if remedy == gravest { String::new() } else { remedy_mark(remedy) };
                let parts: Vec<_> = faults.iter().map(|(remedy, evidence)| evidence.clone() + &mark(*remedy)).collect();
                let separator = if details.is_empty() { "" } else { DETAILS };
                ("True", format!("Needs{gravest:?}"), parts.join(", ") + separator + details)
            }
        };
        json!({"type": FAULT, "status": status, "reason": reason, "message": text + &boot_mark(boot)})
    }

    pub fn is_from_boot(message: &str, boot: &str) -> bool {
        message.ends_with(&boot_mark(boot))
    }

    /// Reads a node's condition. One that was written in another boot than `boot` is `Unknown`.
    pub fn read(status: &str, reason: &str, message: &str, boot: &str) -> Self {
        let gravest = REMEDIES.into_iter().find(|remedy| reason == format!("Needs{remedy:?}"));
        let fault = |part: &str| {
            let marked = |remedy: Remedy| Some((remedy, part.strip_suffix(&remedy_mark(remedy))?.into()));
            REMEDIES.into_iter().find_map(marked).unwrap_or_else(|| (gravest.unwrap_or(Remedy::Person), part.into()))
        };
        match (status, message.strip_suffix(&boot_mark(boot))) {
            (_, None) => Self::Unknown("it has not reported since the node booted".into()),
            ("False", _) => Self::Well,
            ("True", Some(text)) => {
                let (parts, details) = text.split_once(DETAILS).unwrap_or((text, ""));
                Self::Fault(parts.split(", ").take(MOST_FAULTS).map(fault).collect(), details.into())
            }
            (_, Some(why)) => Self::Unknown(why.into()),
        }
    }
}
