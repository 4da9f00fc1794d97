//! Turns the server's and the client's errors into ours.

use async_nats::jetstream::context::{
    ConsumerInfoError, ConsumerInfoErrorKind, PublishError, PublishErrorKind,
};
use async_nats::jetstream::stream::{
    ConsumerError, ConsumerErrorKind, PurgeError, PurgeErrorKind, RawMessageError,
    RawMessageErrorKind,
};
use async_nats::jetstream::{self, ErrorCode};

use crate::error::{Error, ErrorKind, Result};

pub(super) fn needs_sqlite(what: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format_args!("{what} needs a SQLite store, and this one is NATS"),
    )
}

pub(super) fn no_sql() -> Error {
    needs_sqlite("your own SQL")
}

/// The server's own refusal, if that is what lies behind an error.
fn refusal(error: &(dyn std::error::Error + 'static)) -> Option<ErrorCode> {
    let kind_of_consumer_info = error.downcast_ref::<ConsumerInfoError>().map(|e| e.kind());
    match kind_of_consumer_info {
        Some(ConsumerInfoErrorKind::NotFound) => return Some(ErrorCode::CONSUMER_NOT_FOUND),
        Some(ConsumerInfoErrorKind::StreamNotFound) => return Some(ErrorCode::STREAM_NOT_FOUND),
        _ => {}
    }
    // Some of the client's errors hold the refusal in their kind, and the others as their source.
    if let Some(ConsumerErrorKind::JetStream(e)) = error.downcast_ref().map(ConsumerError::kind) {
        Some(e.error_code())
    } else if let Some(RawMessageErrorKind::JetStream(e)) =
        error.downcast_ref().map(RawMessageError::kind)
    {
        Some(e.error_code())
    } else if let Some(PurgeErrorKind::JetStream(e)) = error.downcast_ref().map(PurgeError::kind) {
        Some(e.error_code())
    } else {
        let mut causes = std::iter::successors(Some(error), |error| error.source());
        causes.find_map(|cause| cause.downcast_ref().map(jetstream::Error::error_code))
    }
}

pub(super) fn nats_error(error: impl Into<async_nats::Error>) -> Error {
    let error = error.into();
    // A stream that has reached an operator's limit fails to store, with one of these texts.
    let is_at_limit = || {
        ["maximum messages", "maximum bytes"].iter().any(|text| error.to_string().contains(text))
    };
    let kind = match refusal(&*error) {
        Some(ErrorCode::STREAM_NOT_FOUND) => return Error::no_topic(),
        Some(ErrorCode::CONSUMER_NOT_FOUND) => return Error::no_group(),
        Some(
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT,
        ) => {
            return Error::lease_lost();
        }
        Some(ErrorCode::MAXIMUM_CONSUMERS_LIMIT) => {
            let text = "a group needs a NATS consumer for each queue, and the server allows no \
                        more; use fewer queues or groups, or raise its `max_consumers`";
            return Error::new(ErrorKind::Unsupported, text);
        }
        Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) => ErrorKind::Unsupported,
        Some(ErrorCode::STREAM_STORE_FAILED) if is_at_limit() => ErrorKind::StorageFull,
        Some(ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED) => {
            ErrorKind::StorageFull
        }
        _ => ErrorKind::Engine,
    };
    Error::new(kind, format_args!("NATS failed: {error}"))
}

pub(super) fn publish_error(error: PublishError) -> Error {
    if error.kind() == PublishErrorKind::MaxPayloadExceeded {
        Error::new(ErrorKind::TooLarge, error)
    } else if refusal(&error) == Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM) {
        // See `format::Settings::apply_to`. An operator's own limit is checked before sending.
        Error::new(ErrorKind::Denied, "cannot send to a topic that is read-only or closed")
    } else {
        nats_error(error)
    }
}

/// Makes "not found" no error.
pub(super) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
