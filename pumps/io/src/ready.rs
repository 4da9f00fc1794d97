//! What a watch asks for, and what it is told.

use std::fmt;

/// What a watch waits for. Hang-up and errors are reported with each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Something to read or to accept.
    Read,
    /// Room to write, or the end of an attempt to connect.
    Write,
    /// Either.
    ReadWrite,
}

impl Interest {
    /// All that a watch with this interest may be told.
    pub(crate) fn mask(self) -> Ready {
        match self {
            Self::Read => Ready::READ_SIDE,
            Self::Write => Ready::WRITE_SIDE,
            Self::ReadWrite => Ready::READ_SIDE.or(Ready::WRITE_SIDE),
        }
    }
}

/// What a source is ready for, within the [`Interest`] of its watch.
///
/// It is a hint: the operation may still answer `WouldBlock`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ready(u8);

// The low four bits describe reading, and the high four say the same of writing.
const OPEN: u8 = 1;
const HUNG_UP: u8 = 2;
const FAILED: u8 = 4;
const WRITE_SHIFT: u8 = 4;
const BOTH_SIDES: u8 = 1 | 1 << WRITE_SHIFT;

impl Ready {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const OPEN: Self = Self(OPEN * BOTH_SIDES);
    pub(crate) const FAILED: Self = Self(FAILED * BOTH_SIDES);
    const READ_SIDE: Self = Self(0x0f);
    const WRITE_SIDE: Self = Self(0xf0);

    /// A read would not wait: it would give data, the end of the stream or an error.
    pub fn is_readable(self) -> bool {
        self.meets(Self::READ_SIDE)
    }

    /// A write would not wait: it would take data or give an error.
    pub fn is_writable(self) -> bool {
        self.meets(Self::WRITE_SIDE)
    }

    /// The other end has closed the watched direction. There may still be data to read.
    pub fn is_hangup(self) -> bool {
        self.meets(Self(HUNG_UP * BOTH_SIDES))
    }

    /// The source has an error, which the next operation or `take_error` gives.
    pub fn is_error(self) -> bool {
        self.meets(Self::FAILED)
    }

    pub(crate) fn of(event: &mio::event::Event) -> Self {
        let side = |open: bool, hung_up: bool| {
            (u8::from(open) * OPEN)
                | (u8::from(hung_up) * HUNG_UP)
                | (u8::from(event.is_error()) * FAILED)
        };
        let read = side(event.is_readable(), event.is_read_closed());
        Self(read | side(event.is_writable(), event.is_write_closed()) << WRITE_SHIFT)
    }

    /// The interest to register with mio in order to get events for these bits.
    pub(crate) fn to_mio(self) -> mio::Interest {
        match (self.is_readable(), self.is_writable()) {
            (true, true) => mio::Interest::READABLE | mio::Interest::WRITABLE,
            (false, true) => mio::Interest::WRITABLE,
            (_, false) => mio::Interest::READABLE,
        }
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn within(self, mask: Self) -> Self {
        Self(self.0 & mask.0)
    }

    pub(crate) fn without(self, mask: Self) -> Self {
        Self(self.0 & !mask.0)
    }
}

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ready")
            .field("readable", &self.is_readable())
            .field("writable", &self.is_writable())
            .field("hang_up", &self.is_hangup())
            .field("error", &self.is_error())
            .finish()
    }
}
