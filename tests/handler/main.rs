//! What comes from Android: handlers, barriers and idle handlers.

mod barriers;
mod busy_callback;
#[path = "../common/mod.rs"]
mod common;
mod idle;
mod keys;
mod lifetime;
mod options;
mod removal;
mod sending;

use message_loop::Handler;

/// A handler that logs its messages.
fn logging(t: &common::Rig) -> Handler<&'static str> {
    let log = t.log;
    t.local.handler(move |message, _| log.push(message))
}

/// A handler that logs the run and the drop of its messages, and the drop of its callback.
fn probing(t: &common::Rig) -> Handler<common::Probe> {
    let callback = t.log.probe("callback");
    t.local.handler(move |message: common::Probe, _| {
        let _owned = &callback;
        message.ran();
    })
}
