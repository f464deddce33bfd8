//! Keeps track of whose a node's cordon is, so that only our own is ever lifted.

use crate::model::keys::upgrade::{FOREIGN_CORDON, OWN_CORDON};
use crate::plan::disruption::State;
use crate::plan::draft::Draft;

/// Brings the record up to date with what an admin may have done.
pub fn observe(draft: &mut Draft, state: State) {
    let past_the_cordon = state > State::Cordon;
    // NVIDIA's operator records only foreign cordons, so an unmarked one on a node that it has taken is its own.
    let own = draft.is_cordoned() && (draft.flag(OWN_CORDON) || (past_the_cordon && !draft.flag(FOREIGN_CORDON)));
    draft.set_flag(OWN_CORDON, own);
    draft.set_flag(FOREIGN_CORDON, !own && (past_the_cordon || (draft.is_cordoned() && state != State::Done)));
}

/// Cordons the node, unless someone already has.
pub fn hold(draft: &mut Draft) {
    if !draft.is_cordoned() {
        draft.set_cordon(true);
        draft.set_flag(OWN_CORDON, true);
        draft.set_flag(FOREIGN_CORDON, false);
    }
}

pub fn lift(draft: &mut Draft) {
    if draft.flag(OWN_CORDON) {
        draft.set_cordon(false);
    }
    draft.set_flag(OWN_CORDON, false);
    draft.set_flag(FOREIGN_CORDON, false);
}
