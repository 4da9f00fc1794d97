//! The thread pool, sequences on pools and loops, and what a stop waits for.

mod blocking;
mod bound;
#[path = "../common/mod.rs"]
mod common;
mod futures;
mod on_a_loop;
mod replies;
mod sequences;
mod stopping;
mod support;
mod tasks;
mod tools;
