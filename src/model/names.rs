//! One copy of each name that many objects have, such as that of their node or their DaemonSet.

use std::cell::RefCell;
use std::collections::HashSet;

use arcstr::ArcStr;

thread_local! {
    static NAMES: RefCell<HashSet<ArcStr>> = RefCell::default();
}

pub fn shared_name(name: &str) -> ArcStr {
    NAMES.with_borrow_mut(|names| {
        if let Some(known) = names.get(name) {
            return known.clone();
        }
        // The names that nothing holds any more go before the set grows.
        if names.len() == names.capacity() {
            names.retain(|name| ArcStr::strong_count(name) != Some(1));
            names.reserve(names.len() / 4);
        }
        let name = ArcStr::from(name);
        names.insert(name.clone());
        name
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_shared_while_it_is_held_and_let_go_afterwards() {
        let held = shared_name("held");
        (0..5000).for_each(|serial| _ = shared_name(&format!("node-{serial}")));
        assert!(NAMES.with_borrow(HashSet::len) < 100);
        assert!(ArcStr::ptr_eq(&held, &shared_name("held")));
    }
}
