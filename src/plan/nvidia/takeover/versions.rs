//! Keeps a switch from downgrading an operand whose version nobody had pinned. The chart refuses that too, where `lookup` works.

use crate::model::keys;
use crate::operands::{DaemonSet, Invalid, image};
use crate::snapshot::Object;

/// Whether a DaemonSet's template is from NVIDIA's operator, and we have never adopted it.
fn is_unjudged(live: &Object) -> bool {
    live.annotation(keys::NVIDIA_HASH).is_some() && live.annotation(keys::ADOPTED).is_none()
}

/// An image's name without its registry, and the numbers in its tag up to the first word.
fn release_of(reference: &str) -> Option<(&str, Vec<u64>)> {
    let (name, tag) = reference.rsplit('/').next()?.split_once(':')?;
    let numbers: Vec<_> = tag.trim_start_matches('v').split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    (numbers.len() >= 3).then_some((name, numbers))
}

/// Refuses to take an operand of NVIDIA's operator back to an older version of one of its images.
pub fn check_operand(live: &Object, wanted: &DaemonSet) -> Result<(), Invalid> {
    let downgrade = |(container, image)| {
        let running = &live.daemon_set().container(container)?.image;
        let ((name, from), (same, to)) = release_of(running).zip(release_of(image))?;
        (name == same && to.iter().zip(&from).map(|(to, from)| to.cmp(from)).find(|order| order.is_ne())?.is_lt())
            .then_some((name, image::tag(running), image::tag(image)))
    };
    match wanted.images().filter(|_| is_unjudged(live)).find_map(downgrade) {
        Some((name, from, to)) => Err(Invalid::new(
            format!("the version of the image {name}"),
            format!(
                "{to} is older than the one that runs; set \"{from}\" in your values, or to downgrade now, remove the \
                 annotation {} from DaemonSet {}",
                keys::NVIDIA_HASH,
                live.name
            ),
        )),
        None => Ok(()),
    }
}
