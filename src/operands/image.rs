//! Resolves the image settings of a component.

use super::{Invalid, Settings, or};
use crate::api::{ImageSpec, Registry};

/// A vendor's published image, which fills in whatever a resource leaves out.
pub struct Published {
    pub repository: &'static str,
    pub name: &'static str,
    pub version: &'static str,
    /// The operator's environment variable that replaces this image.
    pub variable: &'static str,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub reference: String,
    pub pull_policy: &'static str,
    pub pull_secrets: Vec<String>,
}

pub const PULL_POLICIES: [&str; 3] = ["IfNotPresent", "Always", "Never"];

pub fn is_reference(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c)) && !text.contains("//")
}

/// The tag or the digest at the end of a reference.
pub fn tag(reference: &str) -> &str {
    reference.rsplit([':', '/']).next().unwrap_or(reference)
}

impl Published {
    /// `field` is the path of `spec`, for errors.
    pub fn resolve(&self, spec: &ImageSpec, field: &str, settings: &Settings) -> Result<Image, Invalid> {
        let reference = self.reference(spec, settings);
        if !is_reference(&reference) {
            let fix = "check `repository`, `image` and `version` for spaces, a URL scheme or a stray slash";
            return Err(Invalid::new(field, format!("{reference:?} is not an image reference; {fix}")));
        }
        let pull_policy = PULL_POLICIES.into_iter().find(|policy| *policy == spec.image_pull_policy);
        let pull_secrets = spec.image_pull_secrets.iter().filter(|name| !name.is_empty()).cloned().collect();
        Ok(Image { reference, pull_policy: pull_policy.unwrap_or("IfNotPresent"), pull_secrets })
    }

    /// The published version, if an image gets it because neither `spec` nor the operator's environment names one.
    pub fn implied_version(&self, spec: &ImageSpec, settings: &Settings) -> Option<&'static str> {
        (spec.version.is_empty() && self.whole_reference(spec, settings).is_none()).then_some(self.version)
    }

    /// A reference that is given in one piece, by `image` or by the operator's environment.
    fn whole_reference<'s>(&self, spec: &'s ImageSpec, settings: &'s Settings) -> Option<&'s String> {
        let ImageSpec { repository, image, version, .. } = spec;
        if !repository.is_empty() || !version.is_empty() {
            None
        } else if image.is_empty() {
            settings.images.get(self.variable)
        } else {
            image.rsplit('/').next().is_some_and(|name| name.contains(':')).then_some(image)
        }
    }

    fn reference(&self, spec: &ImageSpec, settings: &Settings) -> String {
        let ImageSpec { repository, image, version, .. } = spec;
        if let Some(whole) = self.whole_reference(spec, settings) {
            return whole.clone();
        }
        // NVIDIADriver stores the whole path as the default of `image`, also beside the default repository.
        let repeats_repository = *image == format!("{repository}/{}", self.name);
        let is_default = image.is_empty() || repeats_repository;
        let name = if is_default { self.name } else { image };
        let path = if repository.is_empty() && name.contains('/') {
            name.to_owned()
        } else {
            format!("{}/{name}", or(repository, self.repository))
        };
        let version = or(version, self.version);
        format!("{path}{}{version}", if version.starts_with("sha256:") { '@' } else { ':' })
    }
}

impl Image {
    /// `field` is the path of the setting that holds the whole reference.
    pub fn checked(self, field: &str) -> Result<Self, Invalid> {
        let problem = || {
            format!(
                "{:?} is not an image reference; check it for spaces, a URL scheme or a stray slash",
                self.reference
            )
        };
        if is_reference(&self.reference) { Ok(self) } else { Err(Invalid::new(field, problem())) }
    }

    /// Moves the image to the mirror, if there is one, and adds the pull secrets that all images get.
    pub fn via(mut self, registry: &Registry) -> Result<Self, Invalid> {
        let mirror = registry.mirror.trim_end_matches('/');
        if !is_reference(mirror) {
            return Err(Invalid::new(
                "spec.registry.mirror",
                format!("{mirror:?} must be a host and a path, with no URL scheme"),
            ));
        }
        if !mirror.is_empty() && !self.reference.starts_with(&format!("{mirror}/")) {
            // As for a container runtime, the first part is a host only if it looks like one.
            let on_host =
                self.reference.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
            self.reference = format!("{mirror}/{}", on_host.map_or(self.reference.as_str(), |(_, path)| path));
        }
        let own = self.pull_secrets.clone();
        self.pull_secrets
            .extend(registry.image_pull_secrets.iter().filter(|name| !name.is_empty() && !own.contains(name)).cloned());
        Ok(self)
    }

    pub fn is_pinned(&self) -> bool {
        self.reference.contains("sha256:")
    }

    /// Appends `-suffix` to the tag. A digest already names one image, and stays as it is.
    pub fn suffixed(mut self, suffix: &str) -> Self {
        if !self.is_pinned() {
            self.reference = format!("{}-{suffix}", self.reference);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOL: Published = Published { repository: "reg.example/nv", name: "tool", version: "v1", variable: "TOOL" };

    fn resolve(repository: &str, image: &str, version: &str) -> Result<String, Invalid> {
        let spec = ImageSpec {
            repository: repository.into(),
            image: image.into(),
            version: version.into(),
            ..Default::default()
        };
        let settings =
            Settings { images: [("TOOL".into(), "env.example/tool:v9".into())].into(), ..Default::default() };
        TOOL.resolve(&spec, "spec.tool", &settings).map(|image| image.reference)
    }

    #[test]
    fn missing_parts_come_from_the_published_image() {
        for (repository, image, version, expected) in [
            ("m.example", "t", "2", "m.example/t:2"),
            ("m.example", "t", "", "m.example/t:v1"),
            ("", "", "2", "reg.example/nv/tool:2"),
            ("", "tool", "", "reg.example/nv/tool:v1"),
            ("", "m.example:5000/t", "", "m.example:5000/t:v1"),
            ("reg.example/nv", "reg.example/nv/tool", "2", "reg.example/nv/tool:2"),
            ("m.example", "reg.example/nv/tool", "2", "m.example/reg.example/nv/tool:2"),
            ("m.example", "t", "sha256:ab", "m.example/t@sha256:ab"),
            ("", "m.example/t@sha256:ab", "", "m.example/t@sha256:ab"),
            ("", "", "", "env.example/tool:v9"),
        ] {
            assert_eq!(resolve(repository, image, version).unwrap(), expected);
        }
    }

    #[test]
    fn text_that_no_registry_takes_names_the_field() {
        for (repository, version) in [("https://m.example", "1"), ("m.example/", "1"), ("m.example", "1 ")] {
            assert_eq!(resolve(repository, "t", version).unwrap_err().field, "spec.tool");
        }
    }
}
