//! The one table of codes. It follows NVIDIA's XID catalog, except that a code which it does not know is only reported.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::log::{Detail, Xid};
use crate::api::Remedy;
use crate::api::XidAction::{self, *};

/// The XIDs that the table has been compared with. A later one may well be fatal.
const KNOWN_CODES: RangeInclusive<u32> = 1..=175;
const LEAST_SWITCH_CODE: u32 = 10_000;
/// The XIDs whose text decides.
const BY_TEXT: [u32; 9] = [74, 144, 145, 146, 147, 148, 149, 150, 154];

/// The user's overrides, over the built-in rows.
#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<u32, XidAction>);

fn built_in(code: u32, is_of_switch: bool, detail: Detail) -> XidAction {
    match (code, detail) {
        // These leave the switch unusable, whatever their text says.
        (10003 | 12020 | 22003 | 22011 | 23001..=23017, _) if is_of_switch => Person,
        (_, Detail::Harmless) => Report,
        _ if is_of_switch => Person,
        (109, _) | (_, Detail::Needs(Remedy::ResetWhenIdle)) => ResetWhenIdle,
        (_, Detail::Needs(Remedy::Reset)) => Reset,
        (_, Detail::Needs(Remedy::Reboot)) => Reboot,
        (_, Detail::Needs(Remedy::Person)) => Person,
        (46 | 48 | 62 | 64 | 95 | 110 | 119 | 120 | 136 | 140 | 143..=150 | 154..=156 | 158, _) => Reset,
        (167 | 169 | 171..=173 | 175, _) => Reset,
        (79 | 151, _) => Reboot,
        (54 | 74 | 78 | 142 | 159, _) => Person,
        (14 | 37 | 38 | 43..=45 | 63 | 66 | 67 | 92 | 93 | 106..=108 | 121 | 137 | 141, _) => Ignore,
        (152 | 153 | 157 | 160 | 161, _) => Ignore,
        _ => Report,
    }
}

impl Table {
    /// The error is the first key that is not a number.
    pub fn new(overrides: &BTreeMap<String, XidAction>) -> Result<Self, &str> {
        let rows = overrides.iter().map(|(code, action)| Ok((code.parse().map_err(|_| code.as_str())?, *action)));
        rows.collect::<Result<_, _>>().map(Self)
    }

    pub fn action(&self, xid: &Xid) -> XidAction {
        self.0.get(&xid.code).copied().unwrap_or_else(|| built_in(xid.code, xid.is_of_switch, xid.detail))
    }

    /// Whether the record is a fault only once it has come several times.
    pub fn needs_repeating(&self, xid: &Xid) -> bool {
        xid.detail == Detail::IfRepeated && !self.0.contains_key(&xid.code)
    }

    /// The XIDs for which the device plugin need not withdraw a GPU. Those whose text decides are among them only if the
    /// agent reads that and its finding closes the node.
    pub fn harmless(&self, acts_on_text: bool) -> impl Iterator<Item = u32> {
        let is_left_to_agent = move |code| code == 109 || (acts_on_text && BY_TEXT.contains(&code));
        let detail = move |code| if is_left_to_agent(code) { Detail::Harmless } else { Detail::None };
        let action = move |code| self.0.get(&code).copied().unwrap_or(built_in(code, false, detail(code)));
        let overridden =
            self.0.keys().copied().filter(|code| (*KNOWN_CODES.end() + 1..LEAST_SWITCH_CODE).contains(code));
        KNOWN_CODES.chain(overridden).filter(move |code| action(*code).remedy().is_none())
    }
}
