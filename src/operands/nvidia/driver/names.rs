//! The names of a pool's objects. Running fleets depend on them: a renamed DaemonSet means a new driver pod.

use super::{DriverConfig, Origin, Platform};
use crate::api::DriverType;
use crate::hash::fnv32;
use crate::model::keys::{is_label_value, is_object_name};

const POLICY_DAEMON_SET: &str = "nvidia-driver-daemonset";
pub const VGPU_DAEMON_SET: &str = "nvidia-vgpu-manager-daemonset";
const LABEL_LIMIT: usize = 63;
const NAME_LIMIT: usize = 253;

/// A hash spelt without vowels, as Kubernetes spells its generated names.
fn suffix(text: &str) -> String {
    fnv32(text).to_string().bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])).collect()
}

fn with_suffix(prefix: &str, suffix: &str) -> String {
    let prefix: String = prefix.chars().take(LABEL_LIMIT - suffix.len() - 1).collect();
    sanitised(&format!("{prefix}-{suffix}"))
}

/// A node's labels allow capitals and underscores, which object names do not.
fn os_name(platform: &Platform) -> String {
    sanitised(&platform.os_tag().to_lowercase().replace('_', "-"))
}

/// Repairs an object name, and leaves a valid one as it is. A label's value may have a dot beside a dot or a dash, and
/// a name that was cut short may end in either.
fn sanitised(name: &str) -> String {
    let is_alphanumeric = |place: Option<&u8>| place.is_some_and(u8::is_ascii_alphanumeric);
    let may_be_dot =
        |at: usize| is_alphanumeric(name.as_bytes()[..at].last()) && is_alphanumeric(name.as_bytes().get(at + 1));
    let mend = |(at, c)| if c == '.' && !may_be_dot(at) { '-' } else { c };
    name.char_indices().map(mend).collect::<String>().trim_end_matches('-').into()
}

/// Ends the name and the variant of the DaemonSet that gives new nodes the proven driver during a rollout.
pub const PROVEN: &str = "-proven";

/// The proven driver's DaemonSet name or variant, made from the newest driver's.
pub fn proven_name(name: &str) -> String {
    match name.len() + PROVEN.len() {
        ..=LABEL_LIMIT => format!("{name}{PROVEN}"),
        _ => with_suffix(name, &format!("{}{PROVEN}", suffix(name))),
    }
}

impl DriverConfig<'_> {
    /// The names that the platform's DaemonSet may take, best first. No other platform can take the last one.
    pub fn daemon_set_names(&self, platform: &Platform) -> Vec<String> {
        if self.is_resource() {
            return vec![self.variant(platform)];
        }
        let (base, os) = (self.base_name(), os_name(platform));
        // Kernels that differ only in their architecture are cleaned to the same name.
        let unique = with_suffix(&format!("{base}-{os}"), &suffix(&platform.to_string()));
        let names = match (platform.clean_kernel(), &platform.rhcos) {
            (Some(kernel), _) => vec![format!("{base}-{kernel}-{os}"), format!("{base}-{}", self.variant(platform))],
            // This name is a label's value too.
            (None, Some(release)) => {
                let name =
                    Some(format!("{base}-{release}")).filter(|name| is_label_value(name) && is_object_name(name));
                name.into_iter().chain([unique]).collect()
            }
            (None, None) => vec![base.into(), format!("{base}-{os}")],
        };
        names.iter().map(|name| sanitised(name)).collect()
    }

    /// The name of a ClusterPolicy's DaemonSet in the plain case.
    pub(super) fn base_name(&self) -> &'static str {
        if self.is_vgpu_manager() { VGPU_DAEMON_SET } else { POLICY_DAEMON_SET }
    }

    /// The value of the node label by which the platform's DaemonSet selects its nodes.
    pub fn variant(&self, platform: &Platform) -> String {
        let os = format!("{}{}", if self.is_vgpu_manager() { "vgpu-manager-" } else { "" }, os_name(platform));
        match (self.origin, &platform.kernel.as_ref().or(platform.rhcos.as_ref())) {
            (Origin::Resource { uid, .. }, kernel) => {
                let identity = kernel.as_ref().map_or_else(|| uid.to_owned(), |kernel| format!("{uid}-{kernel}"));
                with_suffix(&format!("nvidia-{}-driver-{os}", self.driver_type.name()), &suffix(&identity))
            }
            (Origin::Policy, None) if os.len() <= LABEL_LIMIT => os,
            (Origin::Policy, _) => with_suffix(&os, &suffix(&platform.to_string())),
        }
    }

    pub(super) fn account_name(&self, platform: &Platform) -> String {
        let Origin::Resource { name, .. } = self.origin else {
            return self.base_name().trim_end_matches("-daemonset").into();
        };
        let role = match self.driver_type {
            DriverType::VgpuHostManager => "vgpu-manager".into(),
            other => format!("{}-driver", other.name()),
        };
        sanitised(&format!("nvidia-{role}-{name}-{}", os_name(platform)).chars().take(NAME_LIMIT).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dot_stays_only_between_letters_or_digits() {
        assert_eq!(["ubuntu22.04", "0-.a..b.-c", "cut."].map(super::sanitised), ["ubuntu22.04", "0--a--b--c", "cut"]);
    }
}
