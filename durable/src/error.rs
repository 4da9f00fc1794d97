//! What can go wrong, in the same terms for both stores.

use std::fmt;
use std::sync::Arc;

/// Any error of yours: what a handler, or your own SQL, fails with.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why an operation on a store failed. Its text includes the engine's, and never a credential.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    text: Arc<str>,
}

/// The kinds of [`Error`] that call for different responses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, an option or a location is not acceptable.
    Invalid,
    /// The message is over a size limit.
    TooLarge,
    /// Too many sends await confirmation. [`Topic::send_when_room`](crate::Topic::send_when_room)
    /// waits instead.
    Busy,
    /// The topic's [`Access`](crate::Access) forbids this, or the file is read-only.
    Denied,
    /// This store's engine cannot give the guarantee that was asked for.
    Unsupported,
    /// There is no such topic, group or dead letter, or it was deleted.
    NotFound,
    /// The message is no longer this member's to settle: another took it over, or it was deleted.
    LeaseLost,
    /// Your own SQL returned an error or panicked. Its writes were rolled back.
    RolledBack,
    /// The disk, the server's quota or the stream's limit is full.
    StorageFull,
    /// The file or stream belongs to something else. It was left as it was.
    Foreign,
    /// The file or stream has a newer format than this version reads. It was left as it was.
    NewerFormat,
    /// The file is damaged. Nothing more is written to it.
    Damaged,
    /// The file, or one of its side files, was deleted, renamed or replaced while it was open.
    /// Nothing more is written to it.
    Moved,
    /// The store was closed.
    Closed,
    /// The engine failed or could not be reached. The operation may still have taken effect.
    Engine,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        let text = text.to_string().into();
        Self { kind, text }
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the store is closed; open it again")
    }

    pub(crate) fn no_group() -> Self {
        Self::new(ErrorKind::NotFound, "the group does not exist, or was deleted")
    }

    pub(crate) fn no_topic() -> Self {
        Self::new(ErrorKind::NotFound, "the topic does not exist, or was deleted")
    }

    pub(crate) fn lease_lost() -> Self {
        let text = "the message is no longer held: its lease ran out, or it was deleted";
        Self::new(ErrorKind::LeaseLost, text)
    }

    pub(crate) fn no_dead_letter(number: u64) -> Self {
        let text = format!("the group has no dead letter number {number}");
        Self::new(ErrorKind::NotFound, text)
    }

    pub(crate) fn newer_format(found: impl fmt::Display) -> Self {
        let text = format!("the store has format {found}; upgrade message-loop-durable to read it");
        Self::new(ErrorKind::NewerFormat, text)
    }

    /// Which kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

/// Refuses with `kind` unless `holds`.
pub(crate) fn ensure(holds: bool, kind: ErrorKind, text: impl fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(kind, text)) }
}

/// Describes a caught panic.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().copied();
    let text = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("(no text)"))
}
