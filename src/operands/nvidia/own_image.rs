//! The operator's own image, for the pods that run one of its agents.

use super::images;
use crate::api::Registry;
use crate::operands::image::{Image, PULL_POLICIES};
use crate::operands::{Invalid, Settings};

impl Settings {
    /// The chart always tells the operator its image. A command that is given only a resource does not know it.
    pub fn knows_own_image(&self) -> bool {
        self.images.contains_key(images::OWN[0])
    }

    /// Whether this is the operator's image, in whichever registry.
    pub fn is_own_image(&self, reference: &str) -> bool {
        self.images.get(images::OWN[0]).is_some_and(|own| own.rsplit('/').next() == reference.rsplit('/').next())
    }

    /// Names the operator that runs. A build from between two versions differs at least in its image.
    pub fn release(&self) -> String {
        let image = self.images.get(images::OWN[0]).map_or("", String::as_str);
        format!("{} {image}", env!("CARGO_PKG_VERSION")).trim_end().into()
    }
}

/// `field` is the setting that asks for the agent.
pub fn of(settings: &Settings, registry: &Registry, field: &str) -> Result<Image, Invalid> {
    let [image, policy, secrets] = images::OWN.map(|name| settings.images.get(name).map(String::as_str));
    let unknown =
        || Invalid::new(field, format!("the agent runs the operator's image; set {} on the operator", images::OWN[0]));
    let current = image.ok_or_else(unknown)?;
    let image = Image {
        reference: current.into(),
        pull_policy: PULL_POLICIES.into_iter().find(|known| Some(*known) == policy).unwrap_or(PULL_POLICIES[0]),
        pull_secrets: secrets.into_iter().flat_map(|names| names.split(',')).map(String::from).collect(),
    };
    image.via(registry)
}
