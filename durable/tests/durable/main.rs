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

mod consuming;
mod crashes;
mod delivery;
mod file;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
mod nats_server;
mod sqlite;
mod support;
mod topics;
