//! Tells Karpenter and Cluster Autoscaler to leave a node alone. Both would delete one that we have just emptied.

use crate::model::keys::{AUTOSCALER_MARKS, OWN_MARKS};
use crate::plan::node::Draft;

/// A mark that someone else has set, with whatever value, is never touched.
pub fn mark(draft: &mut Draft, is_wanted: bool) {
    let own = draft.annotation(OWN_MARKS).map(String::from);
    if own.is_none() && !is_wanted {
        return;
    }
    let mut kept = Vec::new();
    for key in AUTOSCALER_MARKS {
        let is_own = own.as_ref().is_some_and(|own| own.contains(key)) && draft.flag(key);
        if is_own || draft.annotation(key).is_none() {
            draft.set_flag(key, is_wanted);
            kept.extend(is_wanted.then_some(key));
        }
    }
    draft.set_annotation(OWN_MARKS, Some(kept.join(",").as_str()).filter(|kept| !kept.is_empty()));
}
