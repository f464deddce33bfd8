//! Why something is not ready, and what to do about it.

macro_rules! reasons {
    ($($name:ident: $advice:literal,)*) => {
        /// The most urgent first. The names are part of the API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            $($name,)*
        }

        const ALL: &[(Reason, &str, &str)] = &[$((Reason::$name, stringify!($name), $advice),)*];
    };
}

reasons! {
    Forbidden: "restore the operator's role with `helm upgrade`, or the CRD or API that is named",
    InvalidSetting: "correct the field; its component keeps running as it is",
    PrerequisiteNotMet: "install or remove what the message names",
    DuplicateDefault: "keep spec.default on one NVIDIADriver",
    ConflictingNodeSelector: "make the selectors disjoint, or relabel the node",
    MissingConfigMap: "create the ConfigMap, or its key, in the operator's namespace",
    MissingSecret: "create the Secret in the operator's namespace",
    ObjectRejected: "change the setting or the admission policy that the answer names",
    ObjectConflict: "remove the object where it is managed",
    UpdateWithheld: "take the change back, or fix the node that is named",
    ConfigInvalid: "correct the entry; the pods that run keep what they have read",
    MigProfileInvalid: "correct the profile; `gpu-operator mig check` shows every fault",
    NodeUnsupported: "check NFD's labels on the node, or give it an NVIDIADriver of its own",
    ConfigUnknown: "set nvidia.com/device-plugin.config to one of the entries, or add it",
    MigProfileUnknown: "set nvidia.com/mig.config to one of the profiles, or define it",
    MigStrategyMismatch: "choose a profile of one size, or the strategy `mixed`",
    MigChangeFailed: "read the MIG manager's log, stop what uses the GPUs, and set the label again",
    TooManyUnhealthy: "check the detector; if the faults are real, raise health.maxUnhealthy",
    NodeParked: "fix the node, or run `kubectl gpu repair` or `kubectl gpu release`",
    TestCannotRun: "correct the test, or return the node untested with `kubectl gpu release`",
    RolledBack: "set another version, or try this one again with `kubectl gpu rollout retry`",
    PullFailed: "correct the image or its pull Secret; no job has been evicted for it",
    UpgradeBlocked: "fix or delete the node or the pod that is named, or raise the budget",
    UpgradeFailed: "take the change back or put right what is named; the node then heals by itself",
    WriteFailed: "nothing unless it lasts; then check the API server and its webhooks",
    WatchFailing: "nothing unless it lasts; then check the API server's load and its flow control",
    GPUUnhealthy: "see `kubectl gpu health`",
    DriverBuildFailed: "read the pod's log, fix the cause, and delete the pod",
    ImagePullBackOff: "check that the image exists and that the pull Secret is right",
    ContainerCannotStart: "see the pod's events with `kubectl describe pod`",
    CrashLoopBackOff: "read the container's log with `kubectl logs --previous`",
    PodRejected: "allow privileged pods in the namespace, as psa.enabled does, or lift the quota",
    UntoleratedTaint: "add the taint to the tolerations, or remove it",
    Unschedulable: "make room on the node, or lower the component's requests",
    NodeNotReady: "fix the node or delete it",
    NoDriver: "give the node an NVIDIADriver, or install a driver on it",
    NoMatchingNodes: "check spec.selector, and that NFD has labelled the nodes",
    Upgrading: "wait, or see what each node waits for",
    RepairRequested: "wait, or see `kubectl gpu health`",
    Maintenance: "wait, or see `kubectl gpu maintain list`",
    DriverOutdated: "drain the node and do as the message says, or turn automatic upgrades on",
    Removing: "wait, or see what its nodes wait for",
    DriverNotLoaded: "wait, since building a driver takes minutes; then read the logs of the pods that build and load it",
    WorkloadChanging: "wait, or see to what the node waits for",
    MigChanging: "wait",
    PodNotReady: "wait, since building a driver takes minutes; then read the pod's log",
    InitContainerWaiting: "fix the driver or the toolkit on the node first; then read the init container's log",
    OperandsPaused: "wait; a pause is lifted by the manager that set it, or by the operator once that has gone",
    PodMissing: "wait; if it lasts, see the DaemonSet's events",
    GateClosed: "fix what the node waits for",
    RollingOut: "wait, or with the strategy OnDelete delete the old pods",
    Applying: "wait; if it lasts, check that the operator runs",
}

impl Reason {
    pub fn name(self) -> &'static str {
        ALL[self as usize].1
    }

    pub fn parse(name: &str) -> Option<Self> {
        ALL.iter().find(|(_, known, _)| *known == name).map(|(reason, ..)| *reason)
    }

    pub fn next_step(self) -> &'static str {
        ALL[self as usize].2
    }

    /// Whether the resource itself cannot be carried out, as opposed to a node or a pod being in trouble.
    pub fn fails_the_resource(self) -> bool {
        self <= Self::NodeUnsupported
    }

    /// Whether the reason is a fault that gets no Event on its node, and so needs one on the resource.
    pub fn needs_own_event(self) -> bool {
        self <= Self::NoDriver && ![Self::UpgradeFailed, Self::GPUUnhealthy, Self::NodeParked].contains(&self)
    }

    /// Whether waiting is of no use. Failing pods are not among these: some fail a few times in every installation.
    pub fn stalls(self) -> bool {
        self <= Self::UpgradeFailed
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_troubleshooting_page_starts_from_each_reason() {
        for (_, name, _) in super::ALL {
            assert!(include_str!("../../../docs/troubleshooting.md").contains(&format!("\n| `{name}` |")), "{name}");
        }
    }
}
