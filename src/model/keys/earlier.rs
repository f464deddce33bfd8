//! The node annotations in which formats 1 and 2 kept what is now in `DISRUPTION`. They are read once, and removed.

/// A fingerprint of the driver that the node was admitted for, or `repair`.
pub const ADMITTED_FOR: &str = "gpu-operator/admitted-for";
pub const PROTECTED_SINCE: &str = "gpu-operator/protected-since";
pub const BLOCKED_SINCE: &str = "gpu-operator/upgrade-blocked-since";
pub const GROUP: &str = "gpu-operator/group";
/// The UID of a driver pod whose replacement was requested.
pub const REPLACES: &str = "gpu-operator/upgrade-replaces";
/// The node's boot ID from before the upgrade's reboot.
pub const AMD_BOOT: &str = "gpu-operator/amd-upgrade-boot";

/// The annotations that each vendor had under a name of its own.
pub struct Keys {
    /// Set if the cordon or the taint is ours.
    pub own_fence: &'static str,
    /// Set until the driver is first touched.
    pub untouched: &'static str,
    /// What the general deadline counts from.
    pub since: &'static str,
    /// When the wait for jobs, the eviction and the verification began.
    pub clocks: [&'static str; 3],
}

const WAITING_SINCE: &str = "nvidia.com/gpu-driver-upgrade-wait-for-pod-completion-start-time";

pub const NVIDIA: Keys = Keys {
    own_fence: "gpu-operator/upgrade-cordon",
    untouched: "gpu-operator/upgrade-untouched",
    since: "gpu-operator/upgrade-since",
    clocks: [
        WAITING_SINCE,
        "gpu-operator/upgrade-evicting-since",
        "nvidia.com/gpu-driver-upgrade-validation-start-time",
    ],
};

pub const AMD: Keys = Keys {
    own_fence: "gpu-operator/amd-upgrade-since",
    untouched: "gpu-operator/amd-upgrade-untouched",
    since: "gpu-operator/amd-upgrade-since",
    clocks: [WAITING_SINCE, "gpu-operator/amd-upgrade-evicting-since", "gpu-operator/amd-upgrade-verifying-since"],
};

pub fn all() -> impl Iterator<Item = &'static str> {
    let of_vendor = |keys: Keys| [keys.own_fence, keys.untouched, keys.since].into_iter().chain(keys.clocks);
    let shared = [ADMITTED_FOR, PROTECTED_SINCE, BLOCKED_SINCE, GROUP, REPLACES, AMD_BOOT];
    shared.into_iter().chain([NVIDIA, AMD].into_iter().flat_map(of_vendor))
}
