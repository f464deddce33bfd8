//! What the fleet remembers.

use serde_json::json;

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::repairing;
use super::world::{NEW, World, text};
use crate::model::history::Entry;
use crate::model::keys::upkeep::ENTRIES;
use crate::model::{Change, Kind};
use crate::plan::history::journal;

impl World {
    /// The entries in the order in which they were filed.
    pub fn entries_filed(&self) -> Vec<Entry> {
        let maps = self.all(Kind::Archive).chain([self.get(Kind::ConfigMap, &journal().name)]);
        maps.flat_map(|map| text(&map["data"][ENTRIES]).lines())
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Pool {
    /// Each entry's node by its number, what has happened, and the cause.
    pub fn history(&self) -> Vec<String> {
        let line = |entry: Entry| format!("{} {:?} {}", &entry.node[4..], entry.what, entry.cause);
        self.entries_filed().into_iter().map(line).collect()
    }
}

#[test]
fn a_repair_leaves_its_fault_its_job_and_its_time_once_though_the_operator_crashes_after_every_write() {
    for mut pool in repairing() {
        let (mut calm, name) = (pool.clone(), pool.name(3));
        for (status, seconds) in [("True", 600), ("False", 0)] {
            calm.detect(3, status);
            pool.set_condition(
                &name,
                json!({"type": super::health::FAULT, "status": status, "message": "Xid 79 on GPU 3"}),
            );
            for _ in 0..150 {
                pool.catch_up();
                if let Some(action) = pool.plan().actions.first() {
                    let outcome = pool.write(action);
                    match action.change {
                        Change::Rehearse(_) => pool.snapshot.record(action, &outcome),
                        _ => pool.restart(),
                    }
                }
                pool.run_controllers();
            }
            [&mut pool, &mut calm].into_iter().for_each(|pool| pool.now += seconds);
        }
        let [mut entries, mut expected] = [&pool, &calm].map(|pool| pool.entries_filed());
        [&mut entries, &mut expected].into_iter().for_each(|entries| entries.sort());
        assert_eq!(entries, expected);
        let hits: Vec<_> = entries.iter().flat_map(|entry| &entry.jobs).map(|hit| (&hit.pod, hit.gpus)).collect();
        assert_eq!((hits, entries.iter().map(|entry| entry.seconds).sum::<i64>()), (vec![(&pool.job(3), 1)], 600));
        assert!(entries.iter().any(|entry| entry.cause == "fault" && entry.detail.contains("Xid 79 on GPU 3")));
    }
}

#[test]
fn a_history_that_cannot_be_written_holds_nothing_up_and_is_filed_later() {
    for mut pool in repairing() {
        pool.refused.insert(journal());
        pool.roll_out(NEW);
        pool.assert_is("nnnnn", "", "ready");
        pool.refused.clear();
        pool.pass_time(HOUR);
        assert_eq!(pool.history().iter().filter(|line| line.ends_with("Done driver")).count(), 5);
        assert_eq!(pool.reconcile(), []);
    }
}

#[test]
fn an_old_journal_becomes_an_archive_which_goes_after_ninety_days() {
    for mut pool in repairing() {
        for (number, days) in [(0, 10), (1, 79)] {
            pool.maintain(&[number], json!({"action": "Reboot"}));
            pool.end_maintenance();
            pool.pass_time(days * DAY);
        }
        let nodes = |pool: &Pool| {
            String::from_iter(pool.history().iter().filter(|line| line.contains("Done")).map(|line| &line[..1]))
        };
        assert_eq!((nodes(&pool), pool.names(Kind::Archive).len()), ("01".into(), 1));
        pool.pass_time(2 * DAY);
        assert_eq!(nodes(&pool), "1");
    }
}
