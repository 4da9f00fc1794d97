//! The library's handlers, channels, timers and so on, behind the traits that programs use.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use message_loop::{
    ChannelSender, Handler, JoinHandle, SendError, Subscription, ThreadBound, Timer,
};

use super::posts::{fate, is_accepted, with_options};
use crate::program::{Filter, Options, When};
use crate::scheduler;
use crate::trace::{Fate, Sent};
use crate::world::{Callback, Job, Lent};

impl scheduler::Handler for Handler<Job> {
    fn send(&self, job: Job, key: Option<u64>) -> bool {
        let (options, when) = (job.task.options, job.task.when);
        let is_plain = options == Options::default() && key.is_none();
        let message = |job| {
            let message = with_options!(self.message(job), options);
            if let Some(key) = key { message.key(key) } else { message }
        };
        is_accepted(&match when {
            When::Now if is_plain => self.send(job),
            When::Now => message(job).send(),
            When::Delay(delay) if is_plain => self.send_delayed(delay, job),
            When::Delay(delay) => message(job).delay(delay).send(),
            When::AtFront => message(job).at_front().send(),
            When::Ahead(_) | When::Overdue(_) => unreachable!("messages are given delays"),
        })
    }

    fn contains(&self, filter: Filter) -> bool {
        self.contains(|job| filter.matches(&job.task))
    }

    fn remove(&self, filter: Filter) -> usize {
        self.remove(|job| filter.matches(&job.task))
    }

    fn contains_key(&self, key: u64) -> bool {
        self.contains_key(key)
    }

    fn remove_key(&self, key: u64) -> Option<Job> {
        self.remove_key(key)
    }

    fn clone_handle(&self) -> Arc<dyn scheduler::Handler> {
        Arc::new(self.clone())
    }
}

impl scheduler::Channel for ChannelSender<Job> {
    fn send(&self, job: Job) -> Sent {
        // `send` does not block on the loop's own thread.
        let may_send = job.task.local && super::is_home();
        match if may_send { self.send(job) } else { self.try_send(job) } {
            Ok(()) => Sent::Accepted,
            Err(SendError::Full(_)) => Sent::Full,
            Err(SendError::Closed(_)) => Sent::Closed,
        }
    }

    fn clone_handle(&self) -> Arc<dyn scheduler::Channel> {
        Arc::new(self.clone())
    }
}

impl scheduler::Bound for ThreadBound<Callback> {
    fn call(&self, job: Job) -> bool {
        let wants_handle = job.task.cancelable;
        let task = |value: &mut Callback| value.deliver(job, Lent::Nothing);
        is_accepted(&if wants_handle { self.call(task).map(drop) } else { self.post(task) })
    }
}

impl scheduler::Timer for Timer {
    fn start(&self, delay: Duration) {
        self.start(delay);
    }

    fn start_repeating(&self, period: Duration) {
        self.start_repeating(period);
    }

    fn stop(&self) {
        self.stop();
    }

    fn is_running(&self) -> bool {
        self.is_running()
    }

    fn detach(self: Rc<Self>) {
        Rc::into_inner(self).unwrap().detach();
    }
}

impl scheduler::JoinHandle for JoinHandle<()> {
    fn result(&mut self) -> Option<Fate> {
        match Pin::new(self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(fate(result)),
            Poll::Pending => None,
        }
    }

    fn cancel(self: Box<Self>) {
        JoinHandle::cancel(*self);
    }
}

impl scheduler::Subscription for Subscription {
    fn detach(self: Box<Self>) {
        Subscription::detach(*self);
    }
}
