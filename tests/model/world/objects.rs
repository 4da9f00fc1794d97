//! A program's variables, and the steps that use the handlers, timers and so on in them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::{Build, Callback, IdleHandler, Job, Lent, Script, World};
use crate::program::{
    BoundStep, ChannelStep, FutureStep, HandlerStep, IdleStep, LENT, Name, TaskId, TimerStep,
};
use crate::scheduler::{Bound, Channel, Handler, JoinHandle, Subscription, Timer};
use crate::trace::{Event, catch};

/// Its lock is never held while a value is used or dropped, since either may take more steps.
struct Variables<T>(Mutex<BTreeMap<Name, T>>);

impl<T> Default for Variables<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Variables<T> {
    fn get(&self, name: Name) -> Option<T>
    where
        T: Clone,
    {
        self.0.lock().unwrap().get(&name).cloned()
    }

    fn set(&self, name: Name, value: T) {
        let old = self.0.lock().unwrap().insert(name, value);
        drop(old);
    }

    fn take(&self, name: Name) -> Option<T> {
        self.0.lock().unwrap().remove(&name)
    }

    fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock().unwrap());
        drop(all);
    }
}

/// What any thread may use.
#[derive(Default)]
pub(super) struct Shared {
    handlers: Variables<Arc<dyn Handler>>,
    channels: Variables<Arc<dyn Channel>>,
    bounds: Variables<Arc<dyn Bound>>,
    futures: Variables<TaskId>,
    join_handles: Variables<Box<dyn JoinHandle>>,
    /// By the future's id. They are kept to the end, since it is unspecified when a future that
    /// nobody can wake is dropped.
    wakers: Variables<Waker>,
}

impl Shared {
    pub(super) fn keep_waker(&self, future: TaskId, waker: &Waker) {
        self.wakers.set(future, waker.clone());
    }

    pub(super) fn clear(&self) {
        self.handlers.clear();
        self.channels.clear();
        self.bounds.clear();
        self.join_handles.clear();
        self.wakers.clear();
    }
}

thread_local! {
    static TIMERS: Variables<Rc<dyn Timer>> = Variables::default();
    static SUBSCRIPTIONS: Variables<Box<dyn Subscription>> = Variables::default();
}

pub fn drop_local_objects() {
    TIMERS.with(Variables::clear);
    SUBSCRIPTIONS.with(Variables::clear);
}

impl World {
    /// It is unspecified when a closed loop drops a new callback.
    fn may_register(&self) -> bool {
        self.scheduler.is_on_loop_thread() && !self.is_stopping()
    }

    pub(super) fn use_handler(self: &Arc<Self>, name: Name, step: &HandlerStep, lent: Lent<'_>) {
        let handlers = &self.objects.handlers;
        let named = handlers.get(name);
        let handler = match lent {
            Lent::Handler(handler) if name == LENT => Some(handler),
            _ => named.as_deref(),
        };
        match (step, handler) {
            (HandlerStep::Make(callback), _) if self.may_register() => {
                handlers.set(name, self.scheduler.handler(Callback::new(self, callback)));
            }
            (HandlerStep::Drop, _) => drop(handlers.take(name)),
            (HandlerStep::Make(_), _) | (_, None) => {}
            (HandlerStep::Send(task, key), Some(handler)) => {
                // It is unspecified where the panic of a refused message's destructor goes.
                let send = || catch(|| handler.send(Job::new(self, task), *key)).unwrap_or(false);
                self.log(Event::Posted(task.id, Ok(self.trace.in_any_order(send))));
            }
            (HandlerStep::Contains(filter), Some(handler)) => {
                self.log(Event::Contains(handler.contains(*filter)));
            }
            (HandlerStep::Remove(filter), Some(handler)) => {
                self.log(Event::Removed(self.trace.in_any_order(|| handler.remove(*filter))));
            }
            (HandlerStep::ContainsKey(key), Some(handler)) => {
                self.log(Event::Contains(handler.contains_key(*key)));
            }
            (HandlerStep::RemoveKey(key), Some(handler)) => {
                let job = self.trace.in_any_order(|| handler.remove_key(*key));
                self.log(Event::TookBack(job.as_ref().map(|job| job.task.id)));
            }
            (HandlerStep::CloneTo(to), Some(handler)) => handlers.set(*to, handler.clone_handle()),
        }
    }

    pub(super) fn use_channel(self: &Arc<Self>, name: Name, step: &ChannelStep) {
        let channels = &self.objects.channels;
        match (step, channels.get(name)) {
            (ChannelStep::Make { callback, capacity }, _) if self.may_register() => {
                let callback = Callback::new(self, callback);
                channels.set(name, self.scheduler.channel(callback, *capacity));
            }
            (ChannelStep::Make { .. }, _) | (_, None) => {}
            (ChannelStep::Send(task), Some(channel)) => {
                self.log(Event::Sent(task.id, catch(|| channel.send(Job::new(self, task)))));
            }
            (ChannelStep::CloneTo(to), Some(channel)) => channels.set(*to, channel.clone_handle()),
            (ChannelStep::Drop, _) => drop(channels.take(name)),
        }
    }

    pub(super) fn use_bound(self: &Arc<Self>, name: Name, step: &BoundStep) {
        let bounds = &self.objects.bounds;
        match (step, bounds.get(name)) {
            (BoundStep::Make { build: task, value }, _) => {
                let build = Build { job: Job::new(self, task), value: Arc::clone(value) };
                let make = || self.scheduler.bound(build).map(|bound| bounds.set(name, bound));
                self.log(Event::Posted(task.id, catch(|| make().is_some())));
            }
            (_, None) => {}
            (BoundStep::Call(task), Some(bound)) => {
                self.log(Event::Posted(task.id, catch(|| bound.call(Job::new(self, task)))));
            }
            (BoundStep::Drop, _) => drop(bounds.take(name)),
        }
    }

    pub(super) fn use_future(self: &Arc<Self>, name: Name, step: &FutureStep) {
        let Shared { futures, join_handles, wakers, .. } = &self.objects;
        match (step, futures.get(name)) {
            (FutureStep::Spawn(callback, suspensions), _) => {
                let id = callback.capture.id;
                let handle = self.scheduler.spawn(Script {
                    callback: Callback::new(self, callback).may_be_dropped_late(),
                    suspensions: Arc::clone(suspensions),
                    sleep: None,
                });
                self.log(Event::Posted(id, Ok(handle.is_some())));
                if let Some(handle) = handle {
                    futures.set(name, id);
                    join_handles.set(name, handle);
                }
            }
            (_, None) => {}
            (FutureStep::Wake, Some(id)) => wakers.get(id).into_iter().for_each(Waker::wake),
            (FutureStep::Cancel, _) => join_handles.take(name).into_iter().for_each(|h| h.cancel()),
            // The answer would show when a stop drops the future.
            (FutureStep::AskForResult, _) if self.is_stopping() => {}
            (FutureStep::AskForResult, Some(id)) => {
                let Some(mut handle) = join_handles.take(name) else { return };
                let result = handle.result();
                self.log(Event::Joined(id, result));
                if result.is_none() {
                    join_handles.set(name, handle);
                }
            }
        }
    }

    pub(super) fn use_timer(self: &Arc<Self>, name: Name, step: &TimerStep, lent: Lent<'_>) {
        let with_timer = |action: &dyn Fn(&dyn Timer)| match lent {
            Lent::Timer(timer) if name == LENT => action(timer),
            _ => TIMERS.with(|timers| timers.get(name)).iter().for_each(|timer| action(&**timer)),
        };
        let take = || TIMERS.with(|timers| timers.take(name));
        match *step {
            TimerStep::Make(ref callback) if self.may_register() => {
                let callback = Callback::new(self, callback).may_be_dropped_late();
                TIMERS.with(|timers| timers.set(name, self.scheduler.timer(callback)));
            }
            TimerStep::Make(_) => {}
            TimerStep::Start(delay) => with_timer(&|timer| timer.start(delay)),
            TimerStep::StartRepeating(period) => with_timer(&|timer| timer.start_repeating(period)),
            TimerStep::Stop => with_timer(&|timer| timer.stop()),
            TimerStep::AskIfRunning => {
                with_timer(&|timer| self.log(Event::IsRunning(timer.is_running())));
            }
            TimerStep::Detach => take().into_iter().for_each(Timer::detach),
            TimerStep::Drop => drop(take()),
        }
    }

    pub(super) fn use_idle_handler(self: &Arc<Self>, name: Name, step: &IdleStep) {
        SUBSCRIPTIONS.with(|subscriptions| match *step {
            IdleStep::Make { ref callback, breaks_at_call } if self.may_register() => {
                let callback = Callback::new(self, callback);
                let handler = IdleHandler { callback, breaks_at_call };
                subscriptions.set(name, self.scheduler.on_idle(handler));
            }
            IdleStep::Make { .. } => {}
            IdleStep::Detach => subscriptions.take(name).into_iter().for_each(Subscription::detach),
            IdleStep::Drop => drop(subscriptions.take(name)),
        });
    }
}
