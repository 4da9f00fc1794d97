//! A topic's operations.

use std::sync::Arc;

use tokio::time::sleep;

use super::error::{needs_sqlite, no_sql};
use super::format::{self, Envelope};
use super::log::Log;
use super::membership::Member;
use super::{groups, retention};
use crate::engine::{GroupEngine, TopicEngine};
use crate::error::{ErrorKind, Result};
use crate::isolation::Isolation;
use crate::message::{Message, Receipt, Record};
use crate::options::{Access, GroupOptions, trim_interval};
use crate::pending::Pending;
use crate::room::Room;

pub(super) struct NatsTopic(pub Arc<Log>);

impl NatsTopic {
    /// Runs an operation on the store's thread.
    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        operation: impl FnOnce(Arc<Log>) -> F,
    ) -> Pending<T> {
        self.0.connection.run(operation(self.0.clone()))
    }
}

/// A queue is a consumer, which delivers all of its subject, strictly in order.
fn check_supported(message: &Message) -> Result<()> {
    match message {
        Message { urgent: true, .. } => Err(needs_sqlite("an urgent message")),
        Message { time_to_live: Some(_), .. } => Err(needs_sqlite("a time to live")),
        Message { delay, .. } if !delay.is_zero() => Err(needs_sqlite("a delayed message")),
        _ => Ok(()),
    }
}

async fn keep_trimming(log: &Arc<Log>) {
    let mut was_failing = false;
    loop {
        match retention::trim(log).await {
            // A group that is deleted during a trim is "not found" too, so that ends nothing.
            Err(error) if error.kind() != ErrorKind::NotFound => {
                if !std::mem::replace(&mut was_failing, true) {
                    tracing::warn!(%error, "could not apply a topic's retention");
                }
            }
            _ => was_failing = false,
        }
        sleep(trim_interval(log.settings().keep)).await;
    }
}

impl TopicEngine for NatsTopic {
    fn queues(&self) -> u32 {
        self.0.subjects.len() as u32
    }

    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt> {
        Pending::checked(|| {
            check_supported(&message)?;
            let (log, envelope) = (&self.0, Envelope::new(message));
            log.check_send(envelope.size())?;
            Ok(log.connection.send(log.subjects[queue as usize].clone(), envelope.sealed(), room))
        })
    }

    fn send_in(&self, _: &rusqlite::Connection, _: &Message, _: u32) -> Result<Receipt> {
        Err(no_sql())
    }

    fn read(&self, from: u64, max: usize) -> Pending<Vec<Record>> {
        self.run(async move |log| log.read(from, max).await)
    }

    fn access(&self) -> Pending<Access> {
        self.run(async |log| Ok(log.describe().await?.1.access))
    }

    fn set_access(&self, access: Access) -> Pending<()> {
        self.run(async move |log| {
            log.update(|settings, _| {
                settings.access = access;
                Ok(())
            })
            .await
        })
    }

    fn trim(&self) -> Pending<()> {
        self.run(async |log| retention::trim(&log).await)
    }

    fn keep_trimming(&self) -> Pending<()> {
        let (log, (mut reply, pending)) = (self.0.clone(), Pending::channel());
        self.0.connection.spawn(async move {
            tokio::select! {
                () = reply.cancellation() => {}
                () = log.connection.closing() => {}
                () = keep_trimming(&log) => {}
            }
        });
        pending
    }

    fn purge(&self) -> Pending<()> {
        self.run(async |log| groups::purge_all(&log).await)
    }

    fn group(
        &self,
        name: &str,
        options: GroupOptions,
        isolation: Isolation,
    ) -> Pending<Arc<dyn GroupEngine>> {
        let joined = self.run(|log| Member::join(log, format::token(name), options, isolation));
        joined.map(|member| Arc::new(member) as _)
    }

    fn delete_group(&self, name: &str) -> Pending<()> {
        let group = format::token(name);
        self.run(async move |log| groups::delete(&log, &group).await)
    }
}
