//! What the agent knows of its node. Part of it is stored, so that the agent can resume after a restart.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::log::{self, Xid};
use super::smi::Answer;
use super::{Finding, Table};
use crate::api::{Remedy, XidAction};

/// An Event with the same text is not repeated within this time.
const QUIET_SECONDS: i64 = 600;
/// A fault that is logged again after such a lull has come back, perhaps since a person has dismissed it. After that many
/// bursts only its Events count, so that a fault which keeps coming costs few writes.
const LULL_SECONDS: i64 = 3;
const PROMPT_BURSTS: u32 = 8;
const RECOVERY: u32 = 154;
const MOST_REMARKS: usize = 256;
/// How many logged faults are kept. The condition names each, so that none can hide behind another.
const MOST_LOGGED: usize = 64;
/// An error that counts only if it keeps coming needs this many bursts, with no longer pause than this between two.
const REPEATS: u32 = 3;
const REPEAT_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// Identifies the machine, since the stored file may be on a disk that was moved from another.
    machine: String,
    /// The most GPUs that the machine has had, in any boot.
    gpus: usize,
    /// Each GPU's UUID and serial by its address, since a GPU that is lost cannot be asked.
    identities: BTreeMap<String, String>,
    boot: String,
    /// The sequence number of the last fault record that was read in this boot.
    sequence: Option<u64>,
    /// Each fault with its count of bursts, which tells a recurrence from a fault that a person has dismissed.
    faults: Vec<(Xid, u32)>,
    /// The time and the text of each fault's latest burst, by its name.
    records: BTreeMap<String, (i64, String)>,
    /// When an Event with each text was last given.
    #[serde(skip)]
    remarks: BTreeMap<String, i64>,
    /// When each fault that is in a burst was last logged, by its name.
    #[serde(skip)]
    bursting: BTreeMap<String, i64>,
    #[serde(skip)]
    answer: Option<Answer>,
    /// How many answers in a row have lacked a GPU.
    #[serde(skip)]
    shortfalls: u8,
}

/// What an agent that has lost its ledger knows of its last report in this boot.
pub struct Report {
    pub finding: Finding,
    /// When it was made, in seconds since the boot, if there was one.
    pub uptime: Option<i64>,
}

const TOO_FEW: &str = "nvidia-smi lists";
const FAILED_REMAP: &str = "has failed to remap a row of its memory";

/// Whether this evidence is of the hardware's state. Any other that shows after a reboot is of a new fault.
pub fn outlasts_a_reboot(evidence: &str) -> bool {
    evidence.starts_with(TOO_FEW) || evidence.ends_with(FAILED_REMAP)
}

impl Ledger {
    /// Keeps what still holds on this machine and in this boot.
    pub fn resumed(self, machine: &str, boot: &str) -> Self {
        let (gpus, identities) =
            if self.machine == machine { (self.gpus, self.identities.clone()) } else { Default::default() };
        let kept = if self.boot == boot { self } else { Self::default() };
        Self { machine: machine.into(), gpus, identities, boot: boot.into(), ..kept }
    }

    pub fn in_boot(self, boot: &str) -> Self {
        let machine = self.machine.clone();
        self.resumed(&machine, boot)
    }

    /// A record's fault, unless it has been read before.
    fn unread(&mut self, record: &str) -> Option<Xid> {
        let (sequence, xid) = log::parse(record).filter(|(sequence, _)| Some(*sequence) > self.sequence)?;
        self.sequence = Some(sequence);
        Some(xid)
    }

    fn remark(&mut self, text: String, now: i64) -> Option<String> {
        self.remarks.retain(|_, time| now - *time < QUIET_SECONDS);
        let is_due = !self.remarks.contains_key(&text) && self.remarks.len() < MOST_REMARKS;
        is_due.then(|| self.remarks.insert(text.clone(), now)).map(|_| text)
    }

    /// Takes a record in, and gives the text of its Event if it is to have one.
    pub fn read(&mut self, record: &str, table: &Table, now: i64) -> Option<String> {
        let xid = self.unread(record)?;
        let text = match table.action(&xid) {
            XidAction::Ignore => return None,
            XidAction::Report => format!("{xid}; nothing is done about this code"),
            _ if table.needs_repeating(&xid) => format!("{xid}; it counts as a fault if it keeps coming"),
            action => format!("{xid}; health.xids or the built-in table says {action:?}"),
        };
        let (name, remark) = (xid.to_string(), self.remark(text, now));
        let details = self.details(&xid.device, &log::text(record));
        let is_long_ago = self.records.get(&name).is_some_and(|(time, _)| now.saturating_sub(*time) > REPEAT_SECONDS);
        self.faults.retain(|(old, bursts)| match *old == xid {
            true => !(is_long_ago && table.needs_repeating(old) && *bursts < REPEATS),
            // A change of the recovery action replaces the one before.
            false => old.code != RECOVERY || (xid.code, &xid.device) != (RECOVERY, &old.device),
        });
        self.bursting.retain(|_, time| now.saturating_sub(*time) < LULL_SECONDS);
        let is_burst = if let Some((_, bursts)) = self.faults.iter_mut().find(|(old, _)| *old == xid) {
            let is_back = !self.bursting.contains_key(&name) && *bursts < PROMPT_BURSTS && !table.needs_repeating(&xid);
            let is_burst = is_back || remark.is_some();
            *bursts = bursts.saturating_add(is_burst.into());
            is_burst
        } else {
            let is_kept = table.action(&xid).remedy().is_some();
            let least = (0..self.faults.len()).min_by_key(|place| table.action(&self.faults[*place].0).remedy());
            if let Some(place) = least.filter(|_| is_kept && self.faults.len() >= MOST_LOGGED) {
                self.records.remove(&self.faults.remove(place).0.to_string());
            }
            self.faults.extend(is_kept.then_some((xid, 1)));
            is_kept
        };
        let is_followed = self.bursting.contains_key(&name) || (is_burst && self.bursting.len() < MOST_LOGGED);
        self.bursting.extend(is_followed.then(|| (name.clone(), now)));
        self.records.extend(is_burst.then(|| (name, (now, log::text(record)))));
        remark.map(|remark| format!("{remark} ({details})"))
    }

    /// What a vendor asks for beside the address.
    fn details(&self, device: &str, record: &str) -> String {
        let parts = [self.identities.get(device).map_or("", String::as_str), record];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    }

    /// Reads a record from before the ledger began. Its fault is kept only if it came after the last report or is named
    /// there. Someone may have dealt with any other long ago, so that one gets only the text of an Event.
    pub fn read_history(&mut self, record: &str, table: &Table, now: i64, report: &Report) -> Option<String> {
        let Report { finding: reported, uptime } = report;
        if log::uptime(record).zip(*uptime).is_some_and(|(logged, reported)| logged > reported) {
            return self.read(record, table, now);
        }
        let xid = self.unread(record).filter(|xid| table.action(xid).remedy().is_some())?;
        let (name, named) = (xid.to_string(), if let Finding::Fault(faults, _) = reported { &faults[..] } else { &[] });
        let bursts = named.iter().find_map(|(_, evidence)| match evidence.strip_prefix(&name)? {
            "" => Some(1),
            rest => rest.strip_prefix(" (burst ")?.strip_suffix(')')?.parse().ok(),
        });
        let Some(bursts) = bursts else {
            return self.remark(format!("{xid}, from before the health agent ran; nothing is done about it"), now);
        };
        if self.records.insert(name, (now, log::text(record))).is_none() {
            self.faults.push((xid, bursts));
        }
        None
    }

    /// Takes an answer in, and gives the texts of its Events.
    pub fn hear(&mut self, answer: Answer, now: i64) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Answer::Listed { gpus, passed_through, on_bus } = &answer {
            self.gpus = self.gpus.max(gpus.len().max(on_bus.len()) + passed_through);
            self.shortfalls =
                if gpus.len() + passed_through < self.gpus { self.shortfalls.saturating_add(1) } else { 0 };
            self.identities.extend(gpus.iter().map(|gpu| {
                let serial = if gpu.serial.is_empty() { String::new() } else { format!(" serial {}", gpu.serial) };
                (gpu.address.clone(), log::text(&format!(";{}{serial}", gpu.uuid)))
            }));
            let known = if let Some(Answer::Listed { gpus, .. }) = &self.answer { &gpus[..] } else { &[] };
            let is_known = |address| known.iter().any(|gpu| gpu.has_pending_remap && gpu.address == address);
            // The driver has taken the row out of use already, so a pending remap is no reason to evict a job.
            let pending = gpus.iter().filter(|gpu| gpu.has_pending_remap && !is_known(gpu.address.clone()));
            remarks
                .extend(pending.map(|gpu| format!("GPU {} remaps a row of its memory at its next reset", gpu.address)));
        }
        self.answer = Some(answer);
        remarks.into_iter().filter_map(|text| self.remark(text, now)).collect()
    }

    /// Each fault with its device, if it has one, and its evidence.
    fn all_faults(&self, table: &Table) -> Vec<(Remedy, Option<&str>, String)> {
        let counts = |(xid, bursts): &&(Xid, u32)| !table.needs_repeating(xid) || *bursts >= REPEATS;
        let logged = self.faults.iter().filter(counts).filter_map(|(xid, bursts)| {
            let evidence = if *bursts > 1 { format!("{xid} (burst {bursts})") } else { xid.to_string() };
            Some((table.action(xid).remedy()?, Some(&*xid.device), evidence))
        });
        let mut all: Vec<_> = logged.collect();
        match &self.answer {
            Some(Answer::Lost) => all.push((Remedy::Reboot, None, "nvidia-smi cannot reach a GPU".into())),
            Some(Answer::Listed { gpus, passed_through, on_bus }) => {
                // One answer may have come while a GPU was changing its driver.
                if self.shortfalls > 1 {
                    let (found, expected) = (gpus.len(), self.gpus - passed_through);
                    let is_missing = |address: &&String| gpus.iter().all(|gpu| gpu.address != **address);
                    let missing = on_bus.iter().find(is_missing).map(String::as_str);
                    let lacking = missing.map(|address| format!(" and lacks {address}")).unwrap_or_default();
                    all.push((Remedy::Reboot, missing, format!("{TOO_FEW} {found} of {expected} GPUs{lacking}")));
                }
                for gpu in gpus {
                    let (name, device) = (&gpu.address, Some(&*gpu.address));
                    let asked = |remedy| {
                        format!("GPU {name} asks for a {}", if remedy == Remedy::Reboot { "reboot" } else { "reset" })
                    };
                    all.extend(gpu.recovery.map(|remedy| (remedy, device, asked(remedy))));
                    let failed = || format!("GPU {name} {FAILED_REMAP}");
                    all.extend(gpu.has_failed_remap.then(|| (Remedy::Person, device, failed())));
                }
            }
            Some(Answer::None(_)) | None => {}
        }
        all.sort_by_key(|(remedy, ..)| Reverse(*remedy));
        all
    }

    /// Gives nothing before the first answer, unless the log has a fault.
    pub fn finding(&self, table: &Table) -> Option<Finding> {
        let faults = self.all_faults(table);
        let Some((_, device, gravest)) = faults.first() else {
            return Some(match self.answer.as_ref()? {
                Answer::None(why) => Finding::Unknown(why.clone()),
                _ if self.shortfalls > 0 => Finding::Unknown("nvidia-smi has missed a GPU once".into()),
                _ => Finding::Well,
            });
        };
        let record = self.records.get(gravest.split(" (burst").next().unwrap_or_default());
        let details = self.details(device.unwrap_or_default(), record.map_or("", |(_, text)| text));
        Some(Finding::Fault(faults.into_iter().map(|(remedy, _, evidence)| (remedy, evidence)).collect(), details))
    }

    pub fn wants_reset(&self, device: &str, table: &Table) -> bool {
        self.all_faults(table).iter().any(|(remedy, found, _)| *remedy <= Remedy::Reset && *found == Some(device))
    }

    /// Forgets what a reset of this device has cured.
    pub fn note_reset(&mut self, device: &str, table: &Table) {
        self.faults.retain(|(xid, _)| xid.device != device || table.action(xid).remedy() > Some(Remedy::Reset));
    }
}
