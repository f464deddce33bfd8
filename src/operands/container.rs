//! Builds one container.

use std::collections::HashMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::image::Image;
use super::volume::Mount;
use super::{Invalid, extras, script, unless_empty};
use crate::api::{EnvVar, Resources, Workload};

/// Linux gives a program 2 MiB for its arguments and variables, and etcd an object 1.5 MiB.
const MOST_VARIABLES: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Container {
    pub spec: core::Container,
    pub mounts: Vec<Mount>,
    pub pull_secrets: Vec<String>,
    /// The user's variables that `fixed_env` replaced.
    pub overruled: Vec<String>,
    /// A setting that could not be applied, which fails the pod that the container is put into.
    pub invalid: Option<Invalid>,
    from_user: Vec<String>,
    /// Each variable's index in `spec.env`, by name.
    positions: HashMap<String, usize>,
}

impl Container {
    pub fn new(name: &str, image: &Image) -> Self {
        let spec = core::Container {
            name: name.into(),
            image: Some(image.reference.clone()),
            image_pull_policy: Some(image.pull_policy.into()),
            ..Default::default()
        };
        Self {
            spec,
            mounts: Vec::new(),
            pull_secrets: image.pull_secrets.clone(),
            overruled: Vec::new(),
            invalid: None,
            from_user: Vec::new(),
            positions: HashMap::new(),
        }
    }

    pub fn command(mut self, words: &[&str]) -> Self {
        self.spec.command = Some(owned(words));
        self
    }

    pub fn args(mut self, words: &[impl AsRef<str>]) -> Self {
        self.spec.args = Some(owned(words));
        self
    }

    /// Runs a script that is part of the pod template.
    pub fn script(self, shell: &str, source: &str) -> Self {
        self.command(&[shell, "-c"]).args(&[script::code(source)])
    }

    /// Starts a program from a shell, which takes each argument as one word and nothing more.
    pub fn through_shell(self, program: &str, arguments: impl Iterator<Item = String>) -> Self {
        let line = arguments.fold(format!("exec {program}"), |line, word| format!("{line} {}", script::quote(&word)));
        self.command(&["sh", "-c"]).args(&[script::unexpanded(&line)])
    }

    pub fn working_dir(mut self, path: &str) -> Self {
        self.spec.working_dir = Some(path.into());
        self
    }

    /// Sets a variable. A later setting of the same name wins, since an apply may list each name only once.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.variable(core::EnvVar { name: name.into(), value: Some(value.into()), value_from: None })
    }

    pub fn env_if(self, wanted: bool, name: &str, value: &str) -> Self {
        if wanted { self.env(name, value) } else { self }
    }

    /// Sets a variable that follows from another setting, and so wins over the user's.
    pub fn fixed_env(mut self, name: &str, value: &str) -> Self {
        if self.from_user.iter().any(|set| set == name) && self.env_value(name) != Some(value) {
            self.overruled.push(name.into());
        }
        self.env(name, value)
    }

    /// Sets a variable from a field of the pod.
    pub fn env_field(self, name: &str, path: &str) -> Self {
        let field = core::ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() };
        let value_from = Some(core::EnvVarSource { field_ref: Some(field), ..Default::default() });
        self.variable(core::EnvVar { name: name.into(), value: None, value_from })
    }

    pub fn node_name_env(self) -> Self {
        self.env_field("NODE_NAME", "spec.nodeName")
    }

    pub fn namespace_env(self, name: &str) -> Self {
        self.env_field(name, "metadata.namespace")
    }

    fn variable(mut self, variable: core::EnvVar) -> Self {
        let env = self.spec.env.get_or_insert_default();
        let position = *self.positions.entry(variable.name.clone()).or_insert(env.len());
        match env.get_mut(position) {
            Some(set) => *set = variable,
            None => env.push(variable),
        }
        self
    }

    pub fn env_value(&self, name: &str) -> Option<&str> {
        self.spec.env.iter().flatten().find(|variable| variable.name == name)?.value.as_deref()
    }

    /// Takes variables from a Secret, if one is named.
    pub fn env_secret(mut self, name: &str) -> Self {
        if !name.is_empty() {
            let secret_ref = Some(core::SecretEnvSource { name: name.into(), optional: None });
            self.spec.env_from = Some(vec![core::EnvFromSource { secret_ref, ..Default::default() }]);
        }
        self
    }

    pub fn mount(self, mount: Mount) -> Self {
        self.mounts([mount])
    }

    pub fn mounts(mut self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        self.mounts.extend(mounts);
        self
    }

    pub fn port(mut self, name: &str, number: i32) -> Self {
        let port = core::ContainerPort { name: Some(name.into()), container_port: number, ..Default::default() };
        self.spec.ports.get_or_insert_default().push(port);
        self
    }

    pub fn security(mut self, change: impl FnOnce(&mut core::SecurityContext)) -> Self {
        change(self.spec.security_context.get_or_insert_default());
        self
    }

    pub fn privileged(self) -> Self {
        self.security(|context| context.privileged = Some(true))
    }

    pub fn run_as_root(self) -> Self {
        self.security(|context| context.run_as_user = Some(0))
    }

    /// Takes the SELinux level without categories, so that other containers can read what this one writes.
    pub fn shared_selinux_level(self) -> Self {
        let options = core::SELinuxOptions { level: Some("s0".into()), ..Default::default() };
        self.security(|context| context.se_linux_options = Some(options))
    }

    pub fn startup(mut self, probe: core::Probe) -> Self {
        self.spec.startup_probe = Some(probe);
        self
    }

    pub fn liveness(mut self, probe: core::Probe) -> Self {
        self.spec.liveness_probe = Some(probe);
        self
    }

    pub fn readiness(mut self, probe: core::Probe) -> Self {
        self.spec.readiness_probe = Some(probe);
        self
    }

    pub fn pre_stop(self, shell: &str, source: &str) -> Self {
        self.pre_stop_command(&[shell, "-c", &script::code(source)])
    }

    pub fn pre_stop_command(mut self, words: &[&str]) -> Self {
        let handler = core::LifecycleHandler { exec: exec_probe(words).exec, ..Default::default() };
        self.spec.lifecycle = Some(core::Lifecycle { pre_stop: Some(handler), ..Default::default() });
        self
    }

    pub fn resources(mut self, resources: &Resources) -> Self {
        let (limits, requests) = (unless_empty(resources.limits.clone()), unless_empty(resources.requests.clone()));
        self.spec.resources = unless_empty(core::ResourceRequirements { limits, requests, claims: None });
        self
    }

    /// Sets the requests and a memory limit, unless the container has resources already.
    pub fn default_resources(self, cpu: &str, memory: &str) -> Self {
        let memory = ("memory".to_owned(), Quantity(memory.into()));
        let requests = [("cpu".to_owned(), Quantity(cpu.into())), memory.clone()].into();
        let is_unset = self.spec.resources.is_none();
        self.when(is_unset, |container| container.resources(&Resources { limits: [memory].into(), requests }))
    }

    /// Gives the container the devices of one of its pod's claims.
    pub fn claiming(mut self, name: &str) -> Self {
        let claim = core::ResourceClaim { name: name.into(), ..Default::default() };
        self.spec.resources.get_or_insert_default().claims = Some(vec![claim]);
        self
    }

    pub fn user_env(mut self, env: &[EnvVar]) -> Self {
        if env.len() > MOST_VARIABLES {
            let problem = format!("there may be at most {MOST_VARIABLES} variables; put them into a file or a Secret");
            self.invalid = Some(Invalid::new(format!("the env of the container {}", self.spec.name), problem));
            return self;
        }
        self.from_user.extend(env.iter().map(|variable| variable.name.clone()));
        for EnvVar { name, value, value_from } in env {
            if value_from.0.is_null() {
                self = self.env(name, value);
                continue;
            }
            let field = format!("env[{name}].valueFrom");
            let source = extras::typed(&field, &value_from.0).and_then(|source| match value.as_str() {
                "" => Ok(source),
                _ => Err(Invalid::new(&field, "the variable has a value too; remove one of them")),
            });
            match source {
                Ok(source) => {
                    self = self.variable(core::EnvVar { name: name.clone(), value: None, value_from: Some(source) })
                }
                Err(invalid) => self.invalid = Some(invalid),
            }
        }
        self
    }

    /// Applies the user's settings for a component's main container.
    pub fn customise(self, workload: &Workload) -> Self {
        let args = &workload.program.args;
        self.when(!args.is_empty(), |container| container.args(args))
            .user_env(&workload.program.env)
            .resources(&workload.resources)
    }

    pub fn when(self, wanted: bool, change: impl FnOnce(Self) -> Self) -> Self {
        if wanted { change(self) } else { self }
    }

    pub fn build(self) -> core::Container {
        let volume_mounts = unless_empty(self.mounts.into_iter().map(|mount| mount.spec).collect());
        core::Container { volume_mounts, ..self.spec }
    }
}

fn owned(words: &[impl AsRef<str>]) -> Vec<String> {
    words.iter().map(|word| word.as_ref().to_owned()).collect()
}

pub fn exec_probe(words: &[&str]) -> core::Probe {
    core::Probe { exec: Some(core::ExecAction { command: Some(owned(words)) }), ..Default::default() }
}

pub fn http_probe(path: &str, port: i32, delay: i32) -> core::Probe {
    let action = core::HTTPGetAction { path: Some(path.into()), port: IntOrString::Int(port), ..Default::default() };
    core::Probe { http_get: Some(action), initial_delay_seconds: Some(delay), ..Default::default() }
}

pub fn tcp_probe(port: i32, delay: i32) -> core::Probe {
    let action = core::TCPSocketAction { port: IntOrString::Int(port), host: None };
    core::Probe { tcp_socket: Some(action), initial_delay_seconds: Some(delay), ..Default::default() }
}
