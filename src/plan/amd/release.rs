//! Keeps the Module, in such a way that no change to it reaches a node before that node's version label is moved.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::driver::COMPONENT;
use crate::json::merge;
use crate::model::Kind;
use crate::model::keys::{self, amd};
use crate::operands::amd::module::{self, GUEST_PARAMETER, Module, Target};
use crate::operands::amd::{Stack, System};
use crate::operands::pull::Pull;
use crate::plan::node::Draft;
use crate::plan::objects::{self, Ownership};
use crate::plan::rollout::Revision;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{KernelMapping, LiveModule, Loaded};

pub struct Release<'a> {
    module: Module<'a>,
    /// The Module's version, and the value of its nodes' version label.
    pub label: String,
    /// The value of the annotation `amd::SETTINGS` on the nodes that have this release.
    pub settings: String,
    options: String,
    /// Whether KMM would load this if a node were given the label now.
    pub is_live: bool,
}

/// The kernel version as KMM has it, without the `+` that marks a build from changed sources.
fn kernel<'a>(draft: &Draft<'a>) -> &'a str {
    draft.node.kernel.trim_end_matches('+')
}

/// The image that a node is to load its driver from, or why there is none.
pub type Image = Result<String, String>;

impl<'a> Release<'a> {
    /// Gives nothing if no Module can be made. `nodes` are those that should have the driver, or still have it.
    pub fn new(pass: &Pass, stack: &'a Stack, nodes: &[&Draft<'a>], report: &mut Report) -> Option<Self> {
        let place = Place::component(COMPONENT);
        module::check(stack)
            .map_err(|invalid| report.block(Reason::InvalidSetting, place, || invalid.to_string()))
            .ok()?;
        if !pass.snapshot.objects.contains_key(&Kind::Module) {
            let message = "Kernel Module Management is not installed; install it, or turn spec.driver.enable off";
            report.block(Reason::PrerequisiteNotMet, place, || message.into());
            return None;
        }
        let module = describe(stack, &live(pass, stack), nodes);
        report.notices.extend(outgrown_default(&module, nodes));
        let options = Loaded::options(&module.modprobe(), module.is_insecure());
        let mut release = Self { module, label: String::new(), settings: String::new(), options, is_live: false };
        release.label = release.label_for(pass, nodes);
        release.settings = format!("{}/{}", release.label, release.module.fingerprint());
        Some(release)
    }

    /// KMM reloads the driver on every node at once if its settings change and its version does not. So where nodes run
    /// the version with other settings, it gets a suffix.
    fn label_for(&self, pass: &Pass, nodes: &[&Draft]) -> String {
        let (stack, version, fingerprint) = (self.module.stack, &self.module.version, self.module.fingerprint());
        let suffixed = format!("{version}-{fingerprint}");
        let with = |label: &str| {
            nodes.iter().filter(|draft| draft.label(&stack.keys.version) == Some(label)).collect::<Vec<_>>()
        };
        let has_other_settings = |draft: &&&Draft| match draft.annotation(amd::SETTINGS) {
            Some(recorded) => {
                recorded.split_once('/').is_some_and(|(label, settings)| label == version && settings != fingerprint)
            }
            // AMD's operator keeps no record, so KMM's has to tell.
            None => (pass.snapshot.node_modules.get(&draft.node.name))
                .and_then(|modules| modules.of(stack.namespace, stack.name))
                .filter(|loaded| loaded.kernel == kernel(draft) && loaded.image.ends_with(&format!("-{version}")))
                .zip(self.image_for(draft).ok())
                .is_some_and(|(loaded, image)| !self.is(loaded, &image)),
        };
        let plain = with(version);
        let needs_suffix = plain.iter().any(has_other_settings) || (plain.is_empty() && !with(&suffixed).is_empty());
        if needs_suffix { suffixed } else { version.clone() }
    }

    /// Makes this the release that KMM builds and loads.
    pub fn apply(&mut self, pass: &mut Pass, ownership: &Ownership, nodes: &[&Draft], report: &mut Report) {
        let (module, stack, place) = (&self.module, self.module.stack, Place::component(COMPONENT));
        let mut manifest = module.manifest(&self.label);
        let live = live(pass, stack);
        keep_mappings(&mut manifest.body, &live, module, nodes);
        if live.has_empty_args {
            keep_empty_args(&mut manifest.body);
        }

        let unmet = module.needs().filter(|need| !objects::is_met(pass, need, place, report)).count();
        // The Module must not select on our label before a node that has a driver has that label.
        let is_unlabelled =
            |draft: &&Draft| draft.label(&stack.keys.version).is_some() && draft.node.labels.get(amd::OWNER).is_none();
        let mut is_live = unmet == 0 && !module.targets.is_empty() && !nodes.iter().any(is_unlabelled);
        if is_live {
            module
                .targets
                .iter()
                .for_each(|target| _ = objects::ensure(pass, ownership, &target.system.recipe(stack), report));
            is_live = objects::ensure(pass, ownership, &manifest, report);
        }
        if pass.purpose == Purpose::Preview {
            let sources = |target: &Target| {
                [Some(target.system.base_image(stack)), target.system.prebuilt_image(stack, &module.version)]
            };
            pass.plan.further_images.extend(module.targets.iter().flat_map(sources).flatten());
        }
        self.is_live = is_live;
    }

    pub fn version(&self) -> &str {
        &self.module.version
    }

    /// KMM builds for every node that the Module selects, whatever its version label, and its workers have the kubelet
    /// pull the result. An image with a variable that we do not know cannot be named.
    pub fn pull(&self, image: &str, ownership: &Ownership) -> Option<Pull> {
        (!image.contains('$')).then(|| self.module.pull(image, ownership.owners.clone()))
    }

    pub fn revision(&self) -> Revision {
        Revision { variant: String::new(), digest: self.module.fingerprint() }
    }

    pub fn image_for(&self, draft: &Draft) -> Image {
        if draft.label(amd::GUEST_GPU).is_some()
            && !self.module.has_guests
            && draft.label(&self.module.stack.keys.version).is_none()
        {
            return Err("a guest needs a module parameter that would reload the driver on every other node; give it a DeviceConfig of its own".into());
        }
        let system = System::parse(&draft.node.os_image, self.module.stack.spec.driver.driver_type)?;
        match self.module.targets.iter().find(|target| target.kernel == kernel(draft)) {
            Some(target) if target.system == system => Ok(self.module.image(target)),
            Some(target) => Err(format!(
                "nodes with {} have the same kernel version, and KMM tells nodes apart by nothing else; give this one a DeviceConfig of its own",
                target.system.name()
            )),
            None => Err("the node reports no kernel version".into()),
        }
    }

    pub fn is(&self, loaded: &Loaded, image: &str) -> bool {
        // KMM may know variables in a repository that we do not.
        let is_same_tag = image.contains('$') && image.rsplit(':').next() == loaded.image.rsplit(':').next();
        (loaded.image == image || is_same_tag) && loaded.options == self.options
    }
}

/// A default version stays through an update of OpenShift, whose new kernel it may not build for.
fn outgrown_default(module: &Module, nodes: &[&Draft]) -> Option<String> {
    let driver = &module.stack.spec.driver;
    if !driver.version.is_empty() || !module.stack.is_openshift {
        return None;
    }
    let default_of = |draft: &&Draft| {
        let os_image = &draft.node.os_image;
        Some(System::parse(os_image, driver.driver_type).ok()?.default_version(os_image))
    };
    let default = nodes.iter().filter_map(default_of).find(|default| *default != module.version)?;
    Some(format!(
        "spec.driver.version is not set, so the nodes keep {}, which may not build on their system; set {default:?} to move \
         to its default",
        module.version
    ))
}

/// It is empty if there is no Module.
fn live(pass: &Pass, stack: &Stack) -> LiveModule {
    pass.snapshot.object(Kind::Module, stack.name).map(LiveModule::of).unwrap_or_default()
}

/// The Module for these nodes. Where they leave a choice, the `live` Module's choice stays.
fn describe<'a>(stack: &'a Stack, live: &LiveModule, nodes: &[&Draft<'a>]) -> Module<'a> {
    let driver = &stack.spec.driver;
    let is_current = |target: &Target| {
        let recipe = target.system.recipe_name(stack);
        live.kernel_mappings.iter().any(|mapping| mapping.kernel == target.kernel && mapping.recipe == recipe)
    };
    let (mut targets, mut default) = (BTreeMap::<_, Target>::new(), "");
    for draft in nodes.iter().filter(|draft| !kernel(draft).is_empty()) {
        let node = draft.node;
        let Ok(system) = System::parse(&node.os_image, driver.driver_type) else { continue };
        default = system.default_version(&node.os_image);
        let rhel = node.labels.get(amd::RHEL_VERSION).or(node.labels.get(keys::NFD_OS_VERSION)).unwrap_or_default();
        let target = Target { kernel: kernel(draft), system, rhel };
        if targets.get(target.kernel).is_none_or(|first| first.system != target.system && is_current(&target)) {
            targets.insert(target.kernel, target);
        }
    }
    let versions = [&*driver.version, &live.driver_version, &live.version, default];
    let had_guests = live.modprobe.parameters == [GUEST_PARAMETER];
    let may_be_guest =
        |draft: &&Draft| draft.label(amd::GUEST_GPU).is_some() || (had_guests && draft.label(amd::GPU).is_none());
    let version = versions.into_iter().find(|version| !version.is_empty()).unwrap_or_default();
    // The guest parameter is the same for all nodes, so a guest that comes or goes changes it only with the next
    // version.
    let is_running = !live.version.is_empty()
        && [&*live.driver_version, &live.version].contains(&version)
        && nodes.iter().any(|draft| draft.label(&stack.keys.version).is_some());
    Module {
        stack,
        version: version.into(),
        has_guests: if is_running { had_guests } else { nodes.iter().any(may_be_guest) },
        targets: targets.into_values().collect(),
    }
}

/// AMD's operator writes `args` even when there are none. To KMM that differs from leaving it out, and is cause to
/// reload the driver on every node.
fn keep_empty_args(body: &mut Value) {
    let modprobe = json!({"moduleLoader": {"container": {"modprobe": {"args": {}}}}});
    merge(body, &json!({"metadata": {"annotations": {amd::EMPTY_ARGS: "true"}}, "spec": modprobe}));
}

/// KMM unloads the driver from a node whose kernel has no mapping.
fn keep_mappings(body: &mut Value, live: &LiveModule, module: &Module, nodes: &[&Draft]) {
    let is_needed = |mapping: &&KernelMapping| {
        let has_driver = |draft: &&Draft| draft.label(&module.stack.keys.version).is_some();
        module.targets.iter().all(|target| mapping.kernel != target.kernel)
            && nodes
                .iter()
                .any(|draft| !mapping.kernel.is_empty() && mapping.kernel == kernel(draft) && has_driver(draft))
    };
    if let Value::Array(mappings) = &mut body["spec"]["moduleLoader"]["container"]["kernelMappings"] {
        mappings.extend(live.kernel_mappings.iter().filter(is_needed).map(|mapping| mapping.json.clone()));
    }
}
