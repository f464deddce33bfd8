//! One watch of all pods, which passes each change on to those who follow its node or its namespace.
//!
//! A watch has a connection of its own, with about 90 KiB of buffers. A large rollout follows hundreds of nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};

use super::collection::Collection;
use super::rewatch::Failure;
use super::watch::{Cursor, Running, Update};
use super::workloads::Scope;
use crate::snapshot::{Row, WorkloadPod};

/// A pod's new state, and what makes an update of it.
type Change = (Row<WorkloadPod>, fn(Row<WorkloadPod>) -> Update<WorkloadPod>);

#[derive(Default)]
struct State {
    subscribers: BTreeMap<(Scope, String), UnboundedSender<Change>>,
    failure: Option<Failure>,
}

/// The watch ends with its last subscription.
pub struct Relay {
    state: Arc<Mutex<State>>,
    _watch: Running,
}

pub struct Subscription {
    relay: Arc<Relay>,
    changes: UnboundedReceiver<Change>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn pass_on(&self, update: Update<WorkloadPod>) {
        let change: Change = match update {
            Update::Changed(row) => (row, Update::Changed),
            Update::Deleted(row) => (row, Update::Deleted),
            _ => return,
        };
        let pod = &change.0.view;
        let keys = [(Scope::Node, pod.node.to_string()), (Scope::Namespace, pod.namespace.clone())];
        keys.iter().filter_map(|key| self.subscribers.get(key)).for_each(|to| _ = to.unbounded_send(change.clone()));
    }
}

impl Relay {
    pub async fn start(all_pods: Collection) -> Result<Arc<Self>, Failure> {
        let (mut cursor, state) = (Cursor::at(all_pods.newest().await?), Arc::<Mutex<State>>::default());
        let shared = Arc::clone(&state);
        let watch = Running::spawn(async move {
            let Err(failure) = cursor.watch(&all_pods, &mut |update| lock(&shared).pass_on(update)).await;
            *lock(&shared) = State { failure: Some(failure), ..State::default() };
        });
        Ok(Arc::new(Self { state, _watch: watch }))
    }

    /// Gives nothing once the watch has failed.
    pub fn subscribe(self: Arc<Self>, scope: Scope, name: &str) -> Option<Subscription> {
        let (sender, changes) = unbounded();
        let mut state = Some(lock(&self.state)).filter(|state| state.failure.is_none())?;
        state.subscribers.retain(|_, sender| !sender.is_closed());
        state.subscribers.insert((scope, name.into()), sender);
        drop(state);
        Some(Subscription { relay: self, changes })
    }
}

impl Subscription {
    /// Delivers the changes after a list, which must have been asked for after the subscription began.
    pub async fn follow(
        mut self,
        listed: u64,
        deliver: &mut impl FnMut(Update<WorkloadPod>),
    ) -> Result<Infallible, Failure> {
        while let Some((row, update)) = self.changes.next().await {
            if row.version > listed {
                deliver(update(row));
            }
        }
        Err(lock(&self.relay.state).failure.clone().unwrap_or_else(|| Failure::silence("the watch has ended".into())))
    }
}
