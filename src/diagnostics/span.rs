//! The `tracing` spans of a post and of its task.

use std::time::Duration;

use tracing::field::Empty;
use tracing::span::EnteredSpan;
use tracing::{Span, info_span};

use crate::task::Header;
use crate::unwind::ignore_panic;

fn task_span(header: Header) -> Span {
    info_span!(
        target: "message_loop",
        parent: None,
        "task",
        origin = %header.origin,
        priority = ?header.priority(),
        thread = Empty,
        queued_us = Empty,
    )
}

/// Marks a post, and gives the span in which its task will run.
///
/// A subscriber that streams writes the tail of an arrow when that span is next entered or left.
/// The poster's own span may end long before the task starts, or long after, so the link goes to
/// a span of its own, which is over before the task can run.
pub(super) fn post(header: Header) -> Span {
    let post = info_span!(target: "message_loop", "post", origin = %header.origin);
    let task = task_span(header);
    task.follows_from(&post);
    drop(post.enter());
    task
}

/// Keeps a task's span entered. A subscriber that panics costs no task.
pub(super) struct Entered(Option<EnteredSpan>);

impl Drop for Entered {
    fn drop(&mut self) {
        // Leaving and closing are two calls, and the second must not run while the first unwinds.
        let span = self.0.take().map(|entered| (ignore_panic(|| Span::clone(&entered)), entered));
        if let Some((last_reference, entered)) = span {
            ignore_panic(|| drop(entered));
            ignore_panic(|| drop(last_reference));
        }
    }
}

/// Enters the span that the post made, or a new one if there was no post or nobody saw it.
pub(super) fn enter(
    posted: Option<Span>,
    header: Header,
    thread: &str,
    queued: Duration,
) -> Entered {
    Entered(ignore_panic(|| {
        let span = posted.filter(|span| !span.is_disabled()).unwrap_or_else(|| task_span(header));
        span.record("thread", thread).record("queued_us", queued.as_micros() as u64);
        span.entered()
    }))
}
