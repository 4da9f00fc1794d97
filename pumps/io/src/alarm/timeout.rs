//! mio's own timeout.

use std::io;
use std::time::{Duration, Instant};

use mio::{Registry, Token};

use super::time_until;

pub(crate) struct Alarm;

impl Alarm {
    pub(crate) fn new(_: &Registry, _: Token) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn timeout_for(&self, deadline: Option<Instant>) -> io::Result<Option<Duration>> {
        Ok(deadline.map(time_until))
    }

    /// Here the pump has no descriptor to give to a host.
    pub(crate) fn set(&self, _: Option<Instant>) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn note_expired(&self) {}
}
