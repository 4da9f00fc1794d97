//! Every contender as a thread that closures can be posted to.

use std::cell::Cell;
use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::{io, thread};

use message_loop::{DefaultPump, LocalRunner, Priority, Pump, TaskRunner, Thread, TypedRunner};
use message_loop_io::IoPump;
use message_loop_tokio::TokioPump;

pub trait Loop: Sync + Sized + 'static {
    /// Starts the thread, and returns what stops it.
    fn start() -> (Self, Box<dyn FnOnce()>);

    fn post(&self, task: impl FnOnce() + Send + 'static);
}

/// A running loop. Tasks refer to it as `&'static`, so that nobody pays for reference counts.
pub struct Running<L: 'static> {
    target: &'static L,
    stop: Option<Box<dyn FnOnce()>>,
}

impl<L: Loop> Running<L> {
    pub fn start() -> Self {
        let (target, stop) = L::start();
        let running = Self { target: Box::leak(Box::new(target)), stop: Some(stop) };
        running.flush();
        running
    }

    pub fn flush(&self) {
        let (done, wait) = latch();
        self.post(done);
        wait();
    }
}

impl<L> Deref for Running<L> {
    type Target = &'static L;

    fn deref(&self) -> &&'static L {
        &self.target
    }
}

impl<L> Drop for Running<L> {
    fn drop(&mut self) {
        self.stop.take().expect("it stops once")();
    }
}

/// A closure to call when done, and one that waits for that.
pub fn latch() -> (impl Fn() + Send + Sync + Clone + 'static, impl Fn()) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    (move || sender.send(()).unwrap(), move || receiver.recv().unwrap())
}

/// The work of a task: just enough that it cannot be optimised away.
pub fn consume(value: u64) {
    thread_local!(static SUM: Cell<u64> = const { Cell::new(0) });
    SUM.set(black_box(SUM.get().wrapping_add(value)));
}

pub trait OurPump: Pump + Sized {
    fn make() -> io::Result<Self>;

    fn thread() -> Thread<Self> {
        Thread::spawn_with_pump("bench", Self::make).unwrap()
    }
}

impl OurPump for DefaultPump {
    fn make() -> io::Result<Self> {
        Ok(Self::new())
    }
}

impl OurPump for IoPump {
    fn make() -> io::Result<Self> {
        Self::new()
    }
}

impl OurPump for TokioPump {
    fn make() -> io::Result<Self> {
        Self::new()
    }
}

/// One of our ways to post.
pub trait Way: Sync + 'static {
    fn post<P: Pump>(runner: &TypedRunner<P>, task: impl FnOnce() + Send + 'static);
}

macro_rules! ways {
    ($($name:ident($runner:ident, $task:ident) => $post:expr;)*) => {$(
        pub struct $name;

        impl Way for $name {
            #[inline]
            fn post<P: Pump>($runner: &TypedRunner<P>, $task: impl FnOnce() + Send + 'static) {
                $post.unwrap();
            }
        }
    )*};
}

ways! {
    Plain(runner, task) => TaskRunner::post_task(runner, task);
    Typed(runner, task) => runner.post_task(|_| task());
    High(runner, task) => TaskRunner::task(runner, task).priority(Priority::High).post();
    Idle(runner, task) => TaskRunner::task(runner, task).priority(Priority::Idle).post();
    Cancelable(runner, task) => TaskRunner::task(runner, task).post_cancelable();
    Local(runner, task) => match LocalRunner::current() {
        Some(local) => local.post_task(task),
        None => TaskRunner::post_task(runner, task),
    };
}

pub struct Ours<P, W = Plain>(TypedRunner<P>, PhantomData<W>);

impl<P: OurPump, W: Way> Loop for Ours<P, W> {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let thread = P::thread();
        (Self(thread.typed_runner(), PhantomData), Box::new(|| thread.stop().unwrap()))
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        W::post(&self.0, task);
    }
}

type Boxed = Box<dyn FnOnce() + Send>;

/// Runs `main` on a thread, which `signal` tells to end.
fn on_thread(
    main: impl FnOnce() + Send + 'static,
    signal: impl FnOnce() + 'static,
) -> Box<dyn FnOnce()> {
    let thread = thread::spawn(main);
    Box::new(|| {
        signal();
        thread.join().unwrap();
    })
}

pub struct Crossbeam(crossbeam_channel::Sender<Option<Boxed>>);

impl Loop for Crossbeam {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let (sender, tasks) = crossbeam_channel::unbounded::<Option<Boxed>>();
        let main = move || tasks.iter().map_while(|task| task).for_each(|task| task());
        (Self(sender.clone()), on_thread(main, move || sender.send(None).unwrap()))
    }

    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Some(Box::new(task))).unwrap();
    }
}

/// With no timer and no IO driver, which is when tokio is fastest.
pub fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

pub struct TokioMpsc(tokio::sync::mpsc::UnboundedSender<Option<Boxed>>);

impl Loop for TokioMpsc {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let (sender, mut tasks) = tokio::sync::mpsc::unbounded_channel::<Option<Boxed>>();
        let serve = async move {
            let mut batch = Vec::new();
            loop {
                tasks.recv_many(&mut batch, 1024).await;
                for task in batch.drain(..) {
                    let Some(task) = task else { return };
                    task();
                }
            }
        };
        let main = || tokio_runtime().block_on(tokio::task::unconstrained(serve));
        (Self(sender.clone()), on_thread(main, move || drop(sender.send(None))))
    }

    fn post(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.0.send(Some(Box::new(task))).is_ok());
    }
}

pub struct TokioSpawn(pub tokio::runtime::Handle);

impl TokioSpawn {
    pub fn on(runtime: tokio::runtime::Runtime) -> (Self, Box<dyn FnOnce()>) {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        (
            Self(runtime.handle().clone()),
            on_thread(move || drop(runtime.block_on(stopped)), || drop(stop)),
        )
    }
}

impl Loop for TokioSpawn {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        Self::on(tokio_runtime())
    }

    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { task() });
    }
}

/// Runs a calloop on this thread until `callback` returns false.
pub fn serve_calloop<T>(
    channel: calloop::channel::Channel<T>,
    mut callback: impl FnMut(T) -> bool,
) {
    let mut event_loop = calloop::EventLoop::<bool>::try_new().unwrap();
    let on_event = |event, _: &mut (), running: &mut bool| match event {
        calloop::channel::Event::Msg(message) => *running &= callback(message),
        calloop::channel::Event::Closed => *running = false,
    };
    assert!(event_loop.handle().insert_source(channel, on_event).is_ok());
    let mut running = true;
    while running {
        event_loop.dispatch(None, &mut running).unwrap();
    }
}

pub struct Calloop(calloop::channel::Sender<Option<Boxed>>);

impl Loop for Calloop {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let (sender, tasks) = calloop::channel::channel::<Option<Boxed>>();
        let main = || serve_calloop(tasks, |task| task.map(|task| task()).is_some());
        (Self(sender.clone()), on_thread(main, move || sender.send(None).unwrap()))
    }

    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Some(Box::new(task))).unwrap();
    }
}

pub struct AsyncExecutor(pub Arc<async_executor::Executor<'static>>);

impl Loop for AsyncExecutor {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let executor = Arc::new(async_executor::Executor::new());
        let (stop, stopped) = async_channel::bounded::<()>(1);
        let this = Self(Arc::clone(&executor));
        let main = move || _ = futures_lite::future::block_on(executor.run(stopped.recv()));
        (this, on_thread(main, || drop(stop)))
    }

    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { task() }).detach();
    }
}

/// Adds `measure::<P>` for both of our pumps to a row.
macro_rules! on_our_pumps {
    ($row:expr, $measure:ident $(, $argument:expr)*) => {
        $row.ours("default pump", move || $measure::<message_loop::DefaultPump>($($argument),*))
            .ours("IO pump", move || $measure::<message_loop_io::IoPump>($($argument),*))
    };
}
pub(crate) use on_our_pumps;

/// Adds `measure::<L>` for every loop to a row. Ours post in the given way.
macro_rules! on_every_loop {
    ($row:expr, $way:ty, $measure:ident $(, $argument:expr)*) => {{
        use $crate::loops::*;
        $row.ours("default pump", move || $measure::<Ours<message_loop::DefaultPump, $way>>($($argument),*))
            .ours("IO pump", move || $measure::<Ours<message_loop_io::IoPump, $way>>($($argument),*))
            .peer("crossbeam", move || $measure::<Crossbeam>($($argument),*))
            .peer("tokio mpsc", move || $measure::<TokioMpsc>($($argument),*))
            .peer("tokio spawn", move || $measure::<TokioSpawn>($($argument),*))
            .peer("calloop", move || $measure::<Calloop>($($argument),*))
            .peer("async-executor", move || $measure::<AsyncExecutor>($($argument),*))
    }};
}
pub(crate) use on_every_loop;
