//! The pod that runs a maintenance's container on a node.

use serde_json::Value;

use super::container::Container;
use super::image::{Image, PULL_POLICIES, is_reference};
use super::pull::Pull;
use super::volume::Volume;
use super::{Invalid, Manifest, reboot};
use crate::api::{Registry, TaskContainer};

/// What a vendor's resource gives the pods that run a user's container.
pub struct Runner<'r> {
    pub account: &'r str,
    pub registry: &'r Registry,
}

/// `field` is the container's path.
pub fn check(spec: &TaskContainer, field: &str) -> Result<(), Invalid> {
    if spec.image.is_empty() || !is_reference(&spec.image) {
        let problem = format!("{:?} is not an image reference; check it for spaces and a URL scheme", spec.image);
        return Err(Invalid::new(format!("{field}.image"), problem));
    }
    Ok(())
}

impl Runner<'_> {
    pub(super) fn image(&self, spec: &TaskContainer) -> Result<Image, Invalid> {
        let (reference, pull_secrets) = (spec.image.clone(), spec.image_pull_secrets.clone());
        Image { reference, pull_policy: PULL_POLICIES[0], pull_secrets }.via(self.registry)
    }

    pub fn pull(&self, spec: &TaskContainer, owners: Vec<Value>) -> Option<Pull> {
        let Image { reference, pull_policy, pull_secrets } = self.image(spec).ok()?;
        let images = vec![(reference, pull_policy.into())];
        Some(Pull { images, secrets: pull_secrets, account: self.account.into(), owners })
    }

    pub(super) fn container(&self, name: &str, spec: &TaskContainer) -> Result<Container, Invalid> {
        let command: Vec<_> = spec.command.iter().map(String::as_str).collect();
        Ok(Container::new(name, &self.image(spec)?)
            .when(!command.is_empty(), |container| container.command(&command))
            .when(!spec.args.is_empty(), |container| container.args(&spec.args))
            .node_name_env()
            .user_env(&spec.env))
    }

    pub fn pod(&self, spec: &TaskContainer, node: &str, name: &str) -> Result<Manifest, Invalid> {
        let container = self.container("run", spec)?.mount(Volume::host("host", "/").at("/host").following_host());
        let pod = reboot::single_try("gpu-maintenance", "run", self.account, node, name, container).renamed(name);
        let mut pod = pod.host_pid(true).spec(|spec| spec.automount_service_account_token = Some(false)).once()?;
        pod.body["spec"]["containers"][0]["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        Ok(pod)
    }
}
