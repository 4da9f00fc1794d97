//! One suite for both stores, then what is particular to each. With the `nats` feature, the tests
//! start `nats-server` on 127.0.0.1.

/// Makes each of these functions a test on SQLite and a test on NATS.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $name() { super::$name(&super::Place::sqlite()) })*
        }

        #[cfg(feature = "nats")]
        mod nats {
            $(#[test] fn $name() { super::$name(&super::Place::nats()) })*
        }
    };
}

mod accidents;
mod consuming;
mod crashes;
mod delivery;
mod file;
mod fixtures;
mod inspection;
mod logs;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
mod nats_crashes;
#[cfg(feature = "nats")]
mod nats_limits;
#[cfg(feature = "nats")]
mod nats_server;
mod order;
mod outbox;
mod process;
mod retries;
mod sqlite;
mod support;
mod time;
mod topics;
