//! Runners that know their loop's pump.

use std::any::{Any, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use super::{LocalRunner, TaskBuilder, TaskRunner};
use crate::pump::Pump;

/// Posts to a loop whose pump is a `P`. Its tasks are given that pump.
///
/// A function can demand an IO thread or a UI thread by taking one of these. It dereferences to
/// the plain [`TaskRunner`] for everything but `task` and the `post_` methods, whose closures here
/// take an argument.
///
/// ```
/// use message_loop::{DefaultPump, Thread, TypedRunner};
///
/// fn start(worker: &TypedRunner<DefaultPump>) -> Result<(), message_loop::PostError> {
///     worker.post_task(|local| {
///         let _pump: &DefaultPump = local.pump();
///     })
/// }
///
/// let worker = Thread::spawn("worker")?;
/// start(&worker.typed_runner())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TypedRunner<P> {
    runner: TaskRunner,
    pump: PhantomData<fn() -> P>,
}

impl<P: Pump> TypedRunner<P> {
    /// The plain runner for the same loop.
    pub fn task_runner(&self) -> TaskRunner {
        self.runner.clone()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<T, F>(
        &self,
        task: F,
    ) -> TaskBuilder<'_, TaskRunner, impl FnOnce() -> T + use<P, T, F>>
    where
        F: FnOnce(&TypedLocalRunner<P>) -> T + Send + 'static,
    {
        self.runner
            .task(move || task(&TypedLocalRunner::current().expect("a task runs on its loop")))
    }

    super::post_shorthands!(FnOnce(&TypedLocalRunner<P>) + Send + 'static);
}

impl<P> Deref for TypedRunner<P> {
    type Target = TaskRunner;

    fn deref(&self) -> &TaskRunner {
        &self.runner
    }
}

impl<P> Clone for TypedRunner<P> {
    fn clone(&self) -> Self {
        Self { runner: self.runner.clone(), pump: PhantomData }
    }
}

impl<P> fmt::Debug for TypedRunner<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TypedRunner<{}>({:?})", type_name::<P>(), self.runner)
    }
}

/// A [`LocalRunner`], to which it dereferences, together with the loop's pump.
///
/// Its own tasks take no argument. Clone it into them, and into replies, timers and futures, so
/// that they can reach the pump too.
pub struct TypedLocalRunner<P> {
    runner: LocalRunner,
    pump: Rc<P>,
}

impl<P: Pump> TypedLocalRunner<P> {
    /// The runner of this thread's loop, if it has one and its pump is a `P`.
    #[inline]
    pub fn current() -> Option<Self> {
        let runner = LocalRunner::current()?;
        let pump: Rc<dyn Any> = runner.core.pump.clone();
        Some(Self { runner, pump: pump.downcast().ok()? })
    }

    /// The loop's pump.
    pub fn pump(&self) -> &P {
        &self.pump
    }

    /// A runner for the same loop that other threads can use.
    pub fn typed_runner(&self) -> TypedRunner<P> {
        TypedRunner { runner: self.runner.task_runner(), pump: PhantomData }
    }
}

impl<P> Deref for TypedLocalRunner<P> {
    type Target = LocalRunner;

    fn deref(&self) -> &LocalRunner {
        &self.runner
    }
}

impl<P> Clone for TypedLocalRunner<P> {
    fn clone(&self) -> Self {
        Self { runner: self.runner.clone(), pump: Rc::clone(&self.pump) }
    }
}

impl<P> fmt::Debug for TypedLocalRunner<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TypedLocalRunner<{}>({:?})", type_name::<P>(), self.runner)
    }
}
