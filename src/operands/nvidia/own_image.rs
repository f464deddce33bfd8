//! The operator's own image, for the pods that run one of its agents.

use super::{Stack, images};
use crate::operands::image::{Image, PULL_POLICIES};
use crate::operands::{Invalid, Settings};

impl Settings {
    /// The chart always tells the operator its image. A command that is given only a resource does not know it.
    pub fn knows_own_image(&self) -> bool {
        self.images.contains_key(images::OWN[0])
    }
}

/// `live` is a running image to keep in place of the operator's. `field` is the setting that asks for the agent.
pub fn resolve(stack: &Stack, live: Option<&str>, field: &str) -> Result<Image, Invalid> {
    let [image, policy, secrets] = images::OWN.map(|name| stack.settings.images.get(name).map(String::as_str));
    let unknown =
        || Invalid::new(field, format!("the agent runs the operator's image; set {} on the operator", images::OWN[0]));
    let current = image.ok_or_else(unknown)?;
    let image = Image {
        reference: current.into(),
        pull_policy: PULL_POLICIES.into_iter().find(|known| Some(*known) == policy).unwrap_or(PULL_POLICIES[0]),
        pull_secrets: secrets.into_iter().flat_map(|names| names.split(',')).map(String::from).collect(),
    };
    let image = image.via(&stack.policy.registry)?;
    // An image from another repository may not be there for long.
    let kept = live.filter(|live| repository(live) == repository(&image.reference));
    Ok(Image { reference: kept.map_or(image.reference, String::from), ..image })
}

/// An image's name without its tag or digest.
fn repository(reference: &str) -> &str {
    let name_starts = reference.rfind('/').unwrap_or_default();
    reference[name_starts..].find([':', '@']).map_or(reference, |length| &reference[..name_starts + length])
}
