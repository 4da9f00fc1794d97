//! Sharing winit's one `ControlFlow` between the application and the loop.

use std::time::Instant;

use message_loop::NextWork;
use winit::event::StartCause;
use winit::event_loop::ControlFlow;

/// The `ControlFlow` that wakes winit in time for both the application and the loop's tasks.
pub(crate) fn merge(app: ControlFlow, tasks: NextWork) -> ControlFlow {
    match (app, tasks) {
        (ControlFlow::Poll, _) | (_, NextWork::Now) => ControlFlow::Poll,
        (_, NextWork::WhenWoken) => app,
        (ControlFlow::Wait, NextWork::At(due)) => ControlFlow::WaitUntil(due),
        (ControlFlow::WaitUntil(own), NextWork::At(due)) => ControlFlow::WaitUntil(own.min(due)),
    }
}

/// The cause that winit would have given, had it known only the application's choice.
pub(crate) fn cause_for(app: ControlFlow, merged: StartCause, now: Instant) -> StartCause {
    let start = match merged {
        StartCause::Init => return merged,
        StartCause::Poll => now,
        StartCause::ResumeTimeReached { start, .. } | StartCause::WaitCancelled { start, .. } => {
            start
        }
    };
    match app {
        ControlFlow::Poll => StartCause::Poll,
        ControlFlow::Wait => StartCause::WaitCancelled { start, requested_resume: None },
        ControlFlow::WaitUntil(due) if now < due => {
            StartCause::WaitCancelled { start, requested_resume: Some(due) }
        }
        ControlFlow::WaitUntil(due) => {
            StartCause::ResumeTimeReached { start, requested_resume: due }
        }
    }
}
