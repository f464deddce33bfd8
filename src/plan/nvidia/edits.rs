//! Follows edits to a driver's ConfigMaps, which its pods do not notice by themselves.

use super::PolicyPass;
use super::driver::pools::Pool;
use crate::hash::fingerprint;
use crate::model::{Kind, keys};
use crate::operands::DaemonSet;
use crate::plan::node::Draft;
use crate::snapshot::Content;

fn content<'a>(pass: &PolicyPass<'_, 'a>, config_map: &str) -> Option<&'a Content> {
    Some(&pass.snapshot.object(Kind::ConfigMap, config_map)?.content)
}

/// Records on a driver DaemonSet when its ConfigMaps last changed, and names the nodes whose pods are older.
pub fn note_pending(pass: &PolicyPass, pool: &mut Pool, daemon_set: &mut DaemonSet, drafts: &[Draft]) {
    let names: Vec<_> = pool.config.config_maps().collect();
    let Some(contents) = names.iter().map(|name| Some(content(pass, name)?.all.as_str())).collect::<Option<String>>()
    else {
        return;
    };
    if names.is_empty() {
        return;
    }
    let (key, which, now) = (&daemon_set.key, fingerprint(&names.join("/")), fingerprint(&contents));
    let recorded = pass.snapshot.object(key.kind, &key.name).and_then(|live| live.annotation(keys::CONFIG));
    let edited_at = match recorded.unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
        [named, held, time] if named == which && held == now => time.parse().unwrap_or_default(),
        [named, ..] if named == which => pass.now,
        // Naming other ConfigMaps changes the digest, which is an upgrade and not an edit.
        _ => 0,
    };
    let is_older = |draft: &&Draft| draft.pod_of(&key.name).is_some_and(|pod| pod.created.as_second() <= edited_at);
    let older: Vec<_> = drafts.iter().filter(|_| edited_at > 0).filter(is_older).collect();
    older.iter().for_each(|draft| pool.report.single_out(&draft.node.name));
    if let Some(first) = older.first() {
        pool.report.notices.push(format!(
            "an edit to ConfigMap {} is pending on {} of the nodes, such as {}; a node gets it with its next driver pod, \
             which the annotation {}=true asks for",
            names.join(" or "),
            older.len(),
            first.node.name,
            keys::upgrade::REQUESTED,
        ));
    }
    daemon_set.annotate(keys::CONFIG, format!("{which}/{now}/{edited_at}"));
}
