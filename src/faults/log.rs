//! The driver's records in `/dev/kmsg`.
//!
//! A workload chooses its process's name, of up to 15 bytes, and the kernel prints that at the start of some records
//! and in the middle of an XID's. So a record counts only if it starts with more than 15 bytes that are the driver's. A
//! severity or a recovery action is read from its last occurrence, which comes after the name.

use serde::{Deserialize, Serialize};

use crate::api::Remedy;

const OFF_THE_BUS: u32 = 79;
const LONGEST_TEXT: usize = 250;

/// What a record says besides its code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Detail {
    #[default]
    None,
    /// A link's error that the driver has got over, or a recovery action that is no longer needed.
    Harmless,
    /// An error that is a fault only if it keeps coming.
    IfRepeated,
    Needs(Remedy),
}

/// An XID of a GPU or an SXID of a switch. Their numbers do not overlap.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Xid {
    pub code: u32,
    pub is_of_switch: bool,
    /// The PCI address, in the form that `address` gives.
    pub device: String,
    pub detail: Detail,
}

impl std::fmt::Display for Xid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, device) = if self.is_of_switch { ("SXid", "switch") } else { ("Xid", "GPU") };
        write!(f, "{name} {} on {device} {}", self.code, self.device)
    }
}

/// The PCI address that `text` starts with, as `0000:9b:00`, and the rest. Programs differ in the domain's width, the
/// case, and whether they give the function.
pub fn address(text: &str) -> Option<(String, &str)> {
    let hex =
        |digits: &str| digits.bytes().all(|c| c.is_ascii_hexdigit()).then(|| u32::from_str_radix(digits, 16).ok())?;
    let (domain, rest) = text.split_once(':').filter(|(domain, _)| domain.len() >= 4)?;
    let (bus, rest) = rest.split_at_checked(2)?;
    let (slot, rest) = rest.strip_prefix(':')?.split_at_checked(2)?;
    Some((format!("{:04x}:{:02x}:{:02x}", hex(domain)?, hex(bus)?, hex(slot)?), rest))
}

fn hexadecimal(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

/// Reads `changed from 0x0 (None) to 0x1 (PF FLR)` by the number, since the names differ between drivers.
fn recovery_action(text: &str) -> Detail {
    match text.rsplit_once("to ").and_then(|(_, action)| hexadecimal(action.split(' ').next()?)) {
        Some(1) => Detail::Needs(Remedy::Reset),
        Some(2 | 6 | 7) => Detail::Needs(Remedy::Reboot),
        // The driver wants peer-to-peer traffic, or all work, to end first.
        Some(3 | 4) => Detail::Needs(Remedy::ResetWhenIdle),
        // 0 is no action, and 5 is the recovery of an IMEX domain, which is no fault of the GPU.
        _ => Detail::Harmless,
    }
}

/// Judges `link 3(0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)` by the bits that NVIDIA's catalog explains.
fn link_error(text: &str) -> Detail {
    let bits = |places: &[u32]| places.iter().map(|place| 1u32 << place).sum::<u32>();
    let registers = text
        .rsplit_once('(')
        .and_then(|(_, list)| list.split_once(')')?.0.split(',').map(hexadecimal).collect::<Option<Vec<_>>>());
    let Some([first, 0, third, 0, 0, 0, 0]) = registers.as_deref() else { return Detail::None };
    // Bits 1 and 20 only accompany another error, which has its own record.
    let (rest, repeatable) = (first & !bits(&[0, 1, 20, 23, 30]), [bits(&[4, 5, 27, 29]), bits(&[0, 1, 2, 6, 16, 19])]);
    match (rest, *third) {
        (0, 0) if *first != 0 => Detail::Harmless,
        (0, 0) => Detail::None,
        _ if rest & !repeatable[0] == 0 && third & !repeatable[1] == 0 => Detail::IfRepeated,
        _ => Detail::None,
    }
}

/// Reads `PCI:0000:9b:00): 119, text`.
fn coded(text: &str, is_of_switch: bool) -> Option<Xid> {
    let (device, rest) = address(text.strip_prefix("PCI:").unwrap_or(text))?;
    let rest = rest.split_once("): ")?.1;
    let (code, rest) = rest.split_once(',').unwrap_or((rest.trim_end(), ""));
    let code = code.parse().ok()?;
    let severity = rest.rsplit([' ', ',']).find(|word| ["Fatal", "Nonfatal", "Non-fatal"].contains(word));
    let detail = match code {
        154 => recovery_action(rest),
        74 => link_error(rest),
        109 => Detail::IfRepeated,
        144..=150 if severity != Some("Fatal") => Detail::Harmless,
        _ if is_of_switch && severity != Some("Fatal") => Detail::Harmless,
        _ => Detail::None,
    };
    Some(Xid { code, is_of_switch, device, detail })
}

fn fault(text: &str) -> Option<Xid> {
    if let Some(rest) = text.strip_prefix("NVRM: Xid (") {
        return coded(rest, false);
    }
    if let Some(rest) = text.strip_prefix("nvidia-nvswitch") {
        return coded(rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(": SXid (")?, true);
    }
    let (device, rest) = address(text.strip_prefix("NVRM: GPU ").or(text.strip_prefix("NVRM: The NVIDIA GPU "))?)?;
    let is_lost = rest.get(2..).is_some_and(|rest| rest.starts_with(": GPU has fallen off the bus"))
        || rest.contains("fallen off the bus and is not responding");
    is_lost.then_some(Xid { code: OFF_THE_BUS, is_of_switch: false, device, detail: Detail::None })
}

/// A record's text as a vendor wants to see it, in printable characters.
pub fn text(record: &str) -> String {
    let text = record.split_once(';').map_or(record, |(_, text)| text).trim_end();
    text.chars().filter(|letter| (' '..='~').contains(letter)).take(LONGEST_TEXT).collect()
}

/// A record's sequence number and its fault, if it is the kernel's own and has one.
pub fn parse(record: &str) -> Option<(u64, Xid)> {
    let (header, text) = record.split_once(';')?;
    let mut fields = header.split(',');
    let (priority, sequence): (u32, _) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    // The facility is the priority divided by 8, and no process can write facility 0.
    (priority < 8).then(|| fault(text))?.map(|xid| (sequence, xid))
}

/// When a record was logged, in seconds since the boot.
pub fn uptime(record: &str) -> Option<i64> {
    let microseconds: i64 = record.split_once(';')?.0.split(',').nth(2)?.parse().ok()?;
    Some(microseconds / 1_000_000)
}
