//! What is logged, for those who drop the results.

use std::fmt::{self, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use message_loop::{MessageLoop, RunLoop};

use crate::support::*;

/// Collects the fields of every event, at every level.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<String>>);

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| {
            writeln!(self.0.lock().unwrap(), "{value:?}").unwrap();
        });
    }
    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

impl Log {
    /// The subscriber is global, so the calling test runs again in a process of its own, where
    /// this returns the log. Here it returns `None`, once that has passed.
    pub fn capture() -> Option<Self> {
        if env::var_os("DURABLE_ALONE").is_some() {
            let log = Self::default();
            tracing::subscriber::set_global_default(log.clone()).unwrap();
            return Some(log);
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]).env("DURABLE_ALONE", "1");
        let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
        None
    }

    pub fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

on_both_stores! {
    a_detached_consumer_logs_its_failures_and_the_error_that_ends_it,
}

fn a_detached_consumer_logs_its_failures_and_the_error_that_ends_it(place: &Place) {
    let Some(log) = Log::capture() else { return };
    let topic = place.topic(1);
    send(&topic, "a");
    let group = topic.group_with("g", no_back_off().attempts(1)).ok();
    let main = MessageLoop::new();
    let consuming = group.consume(1, async |_| Err("the network is down".into()));
    drop(main.local_runner().spawn_local(consuming).unwrap());
    let run_until_logged = |text| {
        eventually(|| {
            RunLoop::new().run_until_idle().unwrap();
            log.text().contains(text)
        })
    };
    run_until_logged("the network is down");
    run_until_logged("became a dead letter");
    topic.delete_group("g").ok();
    run_until_logged("stopped consuming");
    assert!(log.text().contains("the group does not exist"));
}

#[test]
#[cfg(unix)]
fn a_send_that_fails_with_nobody_waiting_is_logged() {
    let Some(log) = Log::capture() else { return };
    let place = Place::sqlite();
    let topic = place.topic(1);
    std::fs::remove_file(&place.location).unwrap();
    drop(topic.send(Message::new("a")));
    eventually(|| log.text().contains("deleted, renamed or replaced"));
}
