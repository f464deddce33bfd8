//! The CustomResourceDefinitions that the program carries. Helm installs a chart's, but never upgrades or deletes them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;
use tracing::{info, warn};

use super::client::{Client, Error};
use super::delay;
use crate::model::{Kind, schema};
use crate::yaml;

/// For how many seconds the deletion of the policies is waited for.
const POLLS: u32 = 60;
const NFD: &str = include_str!("../../charts/gpu-operator/charts/node-feature-discovery/crds/nfd.k8s-sigs.io.yaml");
/// The DRA driver's CRDs. A cluster may have newer ones from that driver's own chart, so they are only ever created.
const COMPUTE_DOMAINS: &str = include_str!("../../charts/gpu-operator/crds/resource.nvidia.com.yaml");
/// The API server takes a new schema into use a moment after storing it, and would drop our status fields till then.
const SCHEMA_DELAY: Duration = Duration::from_secs(1);
/// Retries are few, because they hold up the start, and a webhook that is down fails every attempt.
const RETRIES: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Definitions {
    /// Whether we manage Node Feature Discovery's CRDs too, as we do where our chart installs it.
    pub with_nfd: bool,
    pub with_amd: bool,
    pub with_nvidia: bool,
}

fn name(definition: &Value) -> &str {
    definition["metadata"]["name"].as_str().unwrap_or_default()
}

fn read(file: &str) -> Vec<Value> {
    yaml::read(file).expect("the tests install this file").values
}

impl Definitions {
    fn each(self) -> impl Iterator<Item = Value> {
        let ours = Kind::DEFINED.into_iter().filter(move |kind| match kind {
            Kind::Maintenance => true,
            Kind::DeviceConfig => self.with_amd,
            _ => self.with_nvidia,
        });
        let nfd = self.with_nfd.then(|| read(NFD));
        ours.map(schema::definition).chain(nfd.into_iter().flatten())
    }

    /// Creates or updates the CRDs that differ. A failure is only logged: the operator can work with older ones.
    pub async fn bring_up_to_date(self, client: &Client) {
        let mut wrote = false;
        let seeds =
            read(COMPUTE_DOMAINS).into_iter().filter(|_| self.with_nvidia).map(|definition| (definition, false));
        for (definition, is_ours) in self.each().map(|definition| (definition, true)).chain(seeds) {
            let crd = name(&definition);
            for failures in 0.. {
                match update(client, &definition, is_ours).await {
                    Ok(false) => {}
                    Ok(true) => {
                        info!(crd, "brought a CRD up to date");
                        wrote = true;
                    }
                    Err(error) if error.is_lasting() || failures == RETRIES => {
                        warn!(crd, cause = %error, "cannot update a CRD; apply it yourself, or its new fields are dropped");
                    }
                    Err(error) => {
                        let pause = delay(Duration::from_millis(500), failures, Duration::from_secs(30));
                        warn!(crd, cause = %error, retry_in = ?pause, "cannot update a CRD");
                        sleep(pause).await;
                        continue;
                    }
                }
                break;
            }
        }
        if wrote {
            sleep(SCHEMA_DELAY).await;
        }
    }

    /// Deletes the CRDs that exist, and with them all their resources. `deleted` is told each name.
    pub async fn delete(self, client: &Client, deleted: impl Fn(&str)) -> Result<(), Error> {
        for definition in self.each() {
            if client.delete(Kind::CustomResourceDefinition, name(&definition)).await? {
                deleted(name(&definition));
            }
            // An operator that saw an NVIDIADriver go before the policy would cordon a node, and leave it so.
            for _ in (0..POLLS).filter(|_| name(&definition) == Kind::ClusterPolicy.definition()) {
                if client.get(Kind::CustomResourceDefinition, name(&definition)).await?.is_none() {
                    break;
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(())
    }
}

/// Says whether it had to write.
async fn update(client: &Client, wanted: &Value, is_ours: bool) -> Result<bool, Error> {
    let live = client.get(Kind::CustomResourceDefinition, name(wanted)).await?.unwrap_or_default();
    let is_current =
        ["/spec/versions", "/spec/names/shortNames"].iter().all(|at| live.pointer(at) == wanted.pointer(at));
    let must_write = live.is_null() || (is_ours && !is_current);
    if must_write {
        client.apply(&client.path(Kind::CustomResourceDefinition, name(wanted)), wanted).await?;
    }
    Ok(must_write)
}
