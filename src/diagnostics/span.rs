//! The `tracing` spans of a post and of its task.

use std::time::Duration;

use tracing::field::Empty;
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
    let post = Open(info_span!(target: "message_loop", "post", origin = %header.origin));
    let mut task = Open(task_span(header));
    task.0.follows_from(&post.0);
    drop(post.enter());
    task.take()
}

/// A span that may be closed while an earlier panic of the subscriber unwinds. A second panic would
/// abort the process.
struct Open(Span);

impl Open {
    fn take(&mut self) -> Span {
        std::mem::replace(&mut self.0, Span::none())
    }

    /// The span is left again even if entering it panics, since the subscriber may have noted that.
    fn enter(self) -> Entered {
        ignore_panic(|| self.0.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
        Entered(Some(self))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        ignore_panic(|| drop(self.take()));
    }
}

/// Keeps a task's span entered. A subscriber that panics costs no task.
pub(super) struct Entered(Option<Open>);

impl Drop for Entered {
    fn drop(&mut self) {
        // Leaving and closing are two calls, and the second must not run while the first unwinds.
        if let Some(Open(span)) = &self.0 {
            ignore_panic(|| span.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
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
    let entered = ignore_panic(|| {
        let span = posted.filter(|span| !span.is_disabled()).unwrap_or_else(|| task_span(header));
        let span = Open(span);
        span.0.record("thread", thread).record("queued_us", queued.as_micros() as u64);
        span.enter()
    });
    entered.unwrap_or(Entered(None))
}
