//! Upgrading the operator: another release would build other pod templates from the same settings.

use serde_json::{Value, json};

use super::either_vendor::{Pool, pools};
use super::world::text;
use crate::model::{Kind, keys};
use crate::snapshot::Vendor;

fn plugin(pool: &Pool) -> String {
    pool.names(Kind::DaemonSet).into_iter().find(|name| name.contains("device-plugin")).unwrap()
}

fn template(pool: &Pool) -> Value {
    pool.get(Kind::DaemonSet, &plugin(pool))["spec"]["template"].clone()
}

/// Each vendor's pool as a release left it whose plugin had another image, no tolerations and no manager's label.
fn from_another_release() -> [Pool; 2] {
    pools(&[1, 1], json!({})).map(|mut pool| {
        if pool.vendor == Vendor::Nvidia {
            pool.edit(json!({"devicePlugin": {"enabled": true}}));
        }
        pool.edit(json!({"health": {"action": "Quarantine"}}));
        let (name, mut containers) = (plugin(&pool), template(&pool)["spec"]["containers"].take());
        containers[0]["image"] = json!("r.example/plugin:latest");
        let template = json!({
            "metadata": {"labels": {keys::MANAGED_BY: null}}, "spec": {"containers": containers, "tolerations": null},
        });
        let annotations = json!({keys::RELEASE: null, keys::APPLIED: "earlier"});
        pool.patch(
            Kind::DaemonSet,
            &name,
            json!({"metadata": {"annotations": annotations}, "spec": {"template": template}}),
        );
        pool.run_daemon_sets();
        pool.gone.clear();
        pool.restart();
        pool
    })
}

fn is_kept(pool: &Pool) -> bool {
    text(&template(pool)["spec"]["containers"][0]["image"]) == "r.example/plugin:latest"
}

fn never_pull(pool: &Pool) -> Value {
    match pool.vendor {
        Vendor::Amd => json!({"devicePlugin": {"devicePluginImagePullPolicy": "Never"}}),
        Vendor::Nvidia => json!({"devicePlugin": {"imagePullPolicy": "Never"}}),
    }
}

#[test]
fn a_template_stays_through_upgrades_and_other_settings_until_one_of_its_own_changes() {
    for mut pool in from_another_release() {
        let before = template(&pool);
        pool.settle();
        pool.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:2".into());
        pool.settle();
        pool.edit(json!({"disruption": {"groupBy": "rack"}}));
        assert_eq!(template(&pool), before);
        assert_eq!(pool.reconcile(), []);

        pool.edit(never_pull(&pool));
        assert!(!is_kept(&pool));
        assert_eq!(template(&pool)["metadata"]["labels"][keys::MANAGED_BY], "gpu-operator");
    }
}

#[test]
fn a_setting_that_the_last_release_never_saw_takes_effect() {
    for mut pool in from_another_release() {
        pool.edit(never_pull(&pool));
        assert!(!is_kept(&pool));
    }
}

#[test]
fn an_edit_to_a_kept_template_is_undone() {
    for mut pool in from_another_release() {
        pool.settle();
        let name = plugin(&pool);
        pool.patch(Kind::DaemonSet, &name, json!({"spec": {"template": {"spec": {"priorityClassName": "low"}}}}));
        pool.settle();
        assert!(!is_kept(&pool));
    }
}

#[test]
fn a_template_does_not_stay_if_only_the_new_one_can_run_on_a_node() {
    for mut pool in from_another_release() {
        pool.settle();
        assert!(is_kept(&pool));
        pool.say(0, "quarantine: to look at it");
        assert!(!is_kept(&pool));
    }
}
