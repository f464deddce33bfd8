//! The kinds of object that the operator reads or writes.

use std::fmt;

/// The versions of the API for Dynamic Resource Allocation, best first. Plans are made for the first.
const DRA_VERSIONS: [&str; 3] = ["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1"];
const TAINT_RULE_VERSIONS: [&str; 3] = [DRA_VERSIONS[0], DRA_VERSIONS[1], "resource.k8s.io/v1alpha3"];

/// Keys sort in the order of these variants. `Action::stage` decides which writes go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Namespace,
    RuntimeClass,
    ServiceAccount,
    ConfigMap,
    /// A ConfigMap with a finished part of the history. Only its metadata is watched.
    Archive,
    Role,
    ClusterRole,
    RoleBinding,
    ClusterRoleBinding,
    Service,
    ServiceMonitor,
    PrometheusRule,
    SecurityContextConstraints,
    DeviceClass,
    ResourceClaimTemplate,
    DeviceTaintRule,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
    Module,
    DaemonSet,
    Secret,
    CustomResourceDefinition,
    ClusterPolicy,
    NvidiaDriver,
    GpuCluster,
    DeviceConfig,
    Maintenance,
    NodeMaintenance,
    MaintenanceOperatorConfig,
    NodeModulesConfig,
    ResourceClaim,
    ResourceSlice,
    Node,
    Pod,
    PodDisruptionBudget,
    Event,
    Deployment,
    ClusterVersion,
    Proxy,
    ImageStream,
    ControllerRevision,
}

impl Kind {
    /// The resources that set nodes up.
    pub const OURS: [Self; 4] = [Self::ClusterPolicy, Self::NvidiaDriver, Self::GpuCluster, Self::DeviceConfig];

    /// The kinds whose CRDs the program carries.
    pub const DEFINED: [Self; 5] =
        [Self::ClusterPolicy, Self::NvidiaDriver, Self::GpuCluster, Self::DeviceConfig, Self::Maintenance];
    /// The kinds that the operator applies only for a GPUCluster.
    pub const FOR_DRA: [Self; 5] = [
        Self::DeviceClass,
        Self::ResourceClaimTemplate,
        Self::ValidatingAdmissionPolicy,
        Self::ValidatingAdmissionPolicyBinding,
        Self::Deployment,
    ];
    /// What the operator applies, and every cluster serves.
    pub const APPLIED: [Self; 9] = [
        Self::RuntimeClass,
        Self::ServiceAccount,
        Self::ConfigMap,
        Self::Role,
        Self::ClusterRole,
        Self::RoleBinding,
        Self::ClusterRoleBinding,
        Self::Service,
        Self::DaemonSet,
    ];

    /// The kind's name, API version, plural, and whether it is namespaced.
    fn facts(self) -> (&'static str, &'static str, &'static str, bool) {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        const KMM: &str = "kmm.sigs.x-k8s.io/v1beta1";
        const ADMISSION: &str = "admissionregistration.k8s.io/v1";
        const MELLANOX: &str = "maintenance.nvidia.com/v1alpha1";
        const DRA: &str = DRA_VERSIONS[0];
        match self {
            Self::Namespace => ("Namespace", "v1", "namespaces", false),
            Self::RuntimeClass => ("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", false),
            Self::ServiceAccount => ("ServiceAccount", "v1", "serviceaccounts", true),
            Self::ConfigMap | Self::Archive => ("ConfigMap", "v1", "configmaps", true),
            Self::Role => ("Role", RBAC, "roles", true),
            Self::ClusterRole => ("ClusterRole", RBAC, "clusterroles", false),
            Self::RoleBinding => ("RoleBinding", RBAC, "rolebindings", true),
            Self::ClusterRoleBinding => ("ClusterRoleBinding", RBAC, "clusterrolebindings", false),
            Self::Service => ("Service", "v1", "services", true),
            Self::ServiceMonitor => ("ServiceMonitor", "monitoring.coreos.com/v1", "servicemonitors", true),
            Self::DaemonSet => ("DaemonSet", "apps/v1", "daemonsets", true),
            Self::Secret => ("Secret", "v1", "secrets", true),
            Self::CustomResourceDefinition => {
                ("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", false)
            }
            Self::ClusterPolicy => ("ClusterPolicy", "nvidia.com/v1", "clusterpolicies", false),
            Self::NvidiaDriver => ("NVIDIADriver", "nvidia.com/v1alpha1", "nvidiadrivers", false),
            Self::DeviceConfig => ("DeviceConfig", "amd.com/v1alpha1", "deviceconfigs", true),
            Self::Maintenance => ("Maintenance", "gpu-operator.io/v1alpha1", "maintenances", false),
            Self::NodeMaintenance => ("NodeMaintenance", MELLANOX, "nodemaintenances", true),
            Self::MaintenanceOperatorConfig => {
                ("MaintenanceOperatorConfig", MELLANOX, "maintenanceoperatorconfigs", true)
            }
            Self::Module => ("Module", KMM, "modules", true),
            Self::NodeModulesConfig => ("NodeModulesConfig", KMM, "nodemodulesconfigs", false),
            Self::ResourceClaim => ("ResourceClaim", DRA, "resourceclaims", true),
            Self::ResourceSlice => ("ResourceSlice", DRA, "resourceslices", false),
            Self::GpuCluster => ("GPUCluster", "nvidia.com/v1alpha1", "gpuclusters", false),
            Self::DeviceClass => ("DeviceClass", DRA, "deviceclasses", false),
            Self::ResourceClaimTemplate => ("ResourceClaimTemplate", DRA, "resourceclaimtemplates", true),
            Self::DeviceTaintRule => ("DeviceTaintRule", DRA, "devicetaintrules", false),
            Self::ValidatingAdmissionPolicy => {
                ("ValidatingAdmissionPolicy", ADMISSION, "validatingadmissionpolicies", false)
            }
            Self::ValidatingAdmissionPolicyBinding => {
                ("ValidatingAdmissionPolicyBinding", ADMISSION, "validatingadmissionpolicybindings", false)
            }
            Self::PrometheusRule => ("PrometheusRule", "monitoring.coreos.com/v1", "prometheusrules", true),
            Self::SecurityContextConstraints => {
                ("SecurityContextConstraints", "security.openshift.io/v1", "securitycontextconstraints", false)
            }
            Self::ClusterVersion => ("ClusterVersion", "config.openshift.io/v1", "clusterversions", false),
            Self::Proxy => ("Proxy", "config.openshift.io/v1", "proxies", false),
            Self::ImageStream => ("ImageStream", "image.openshift.io/v1", "imagestreams", true),
            Self::Node => ("Node", "v1", "nodes", false),
            Self::Pod => ("Pod", "v1", "pods", true),
            Self::PodDisruptionBudget => ("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", true),
            Self::Deployment => ("Deployment", "apps/v1", "deployments", true),
            Self::ControllerRevision => ("ControllerRevision", "apps/v1", "controllerrevisions", true),
            Self::Event => ("Event", "v1", "events", true),
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn api_version(self) -> &'static str {
        self.facts().1
    }

    pub fn plural(self) -> &'static str {
        self.facts().2
    }

    pub fn is_namespaced(self) -> bool {
        self.facts().3
    }

    /// The name of a custom kind's CRD.
    pub fn definition(self) -> String {
        format!("{}.{}", self.plural(), self.api_version().split('/').next().unwrap_or_default())
    }

    /// The versions that a cluster may serve the kind in, best first, if there are several.
    pub fn versions(self) -> &'static [&'static str] {
        match self {
            Self::DeviceTaintRule => &TAINT_RULE_VERSIONS,
            _ if self.api_version() == DRA_VERSIONS[0] => &DRA_VERSIONS,
            _ => &[],
        }
    }

    /// Whether the kind is of the API of Mellanox's maintenance operator.
    pub fn is_mellanoxs(self) -> bool {
        matches!(self, Self::NodeMaintenance | Self::MaintenanceOperatorConfig)
    }

    pub fn is_only_for_amd(self) -> bool {
        matches!(self, Self::DeviceConfig | Self::Module | Self::NodeModulesConfig)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Names an object. A namespaced one is in the operator's namespace, unless its name is `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
