//! Running a loop until a future completes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::{Context, Poll, Wake, Waker};

use crate::runner::When;
use crate::task::{Flag, Header};
use crate::{LocalRunner, QuitHandle, RunError, RunLoop, TaskRunner};

impl LocalRunner {
    /// Runs the loop until `future` completes. If this run is nested, it runs tasks too.
    ///
    /// ```
    /// use message_loop::{MessageLoop, Thread};
    ///
    /// let main = MessageLoop::new();
    /// let worker = Thread::spawn("worker")?;
    /// let answer = worker.task_runner().task(|| 6 * 7).call()?;
    /// assert_eq!(main.local_runner().block_on(answer)?, Ok(42));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`RunLoop::run`], which also says when it panics.
    #[track_caller]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> Result<F::Output, RunError> {
        let run = RunLoop::of(self).allow_nested_tasks();
        let quitter = Arc::new(QuitOnWake {
            runner: self.task_runner(),
            header: Header::here().with(Flag::Essential),
            quit: run.quit_handle(),
            is_posted: AtomicBool::new(false),
        });
        let waker = Waker::from(Arc::clone(&quitter));
        let (mut future, mut output) = (pin!(future.into_future()), Poll::Pending);
        quitter.quit.quit();
        run.run_in_rounds(&mut || {
            quitter.is_posted.swap(false, AcqRel);
            let poll = || output = future.as_mut().poll(&mut Context::from_waker(&waker));
            self.run_in_place(quitter.header, poll);
            output.is_ready()
        })?;
        match output {
            Poll::Ready(output) => Ok(output),
            Poll::Pending => unreachable!("only the future ends this run"),
        }
    }
}

/// The future borrows the stack, so a wake posts a task that makes the run come out and poll it.
struct QuitOnWake {
    runner: TaskRunner,
    header: Header,
    quit: QuitHandle,
    is_posted: AtomicBool,
}

impl Wake for QuitOnWake {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_posted.swap(true, AcqRel) {
            let quit = self.quit.clone();
            // A closed loop ends the run by itself.
            let _ = self.runner.submit(self.header, When::Now, move || quit.quit());
        }
    }
}
