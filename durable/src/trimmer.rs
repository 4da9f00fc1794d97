//! Applies retention while a topic is in use, so that an unused one needs no timer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::engine::TopicEngine;
use crate::pending::Pending;

const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Trimmer {
    topic: Arc<dyn TopicEngine>,
    latest: Mutex<Option<(Instant, Pending<()>)>>,
}

impl Trimmer {
    pub fn new(topic: Arc<dyn TopicEngine>) -> Self {
        Self { topic, latest: Mutex::new(None) }
    }

    /// Starts a trim, unless the latest one is recent or still running.
    pub fn trim_if_due(&self) {
        let Ok(mut latest) = self.latest.try_lock() else { return };
        if let Some((started, trim)) = &mut *latest {
            if started.elapsed() < INTERVAL {
                return;
            }
            match trim.now_or_never() {
                None => return,
                Some(Err(error)) => tracing::warn!(%error, "could not apply a topic's retention"),
                Some(Ok(())) => {}
            }
        }
        *latest = Some((Instant::now(), self.topic.trim()));
    }
}
