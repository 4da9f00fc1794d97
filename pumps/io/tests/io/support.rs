use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::net;
use std::panic::Location;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};

use message_loop::{LocalRunner, Observer, RunLoop, TaskRunner, sleep, timeout};
use message_loop_io::mio::event::Source;
use message_loop_io::mio::{Interest, Registry, Token};
use message_loop_io::net::{TcpStream, UdpSocket};
use message_loop_io::{Reactor, Ready, Watch};

/// Only a test that fails waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const MS: Duration = Duration::from_millis(1);

pub type Io = crate::Io;

pub fn io_loop() -> Io {
    crate::io_loop()
}

/// Runs the loop until its argument holds.
type Host = Rc<dyn Fn(&dyn Fn() -> bool)>;

thread_local! {
    /// Takes the place of a `RunLoop` where a host owns the thread.
    pub static HOST: RefCell<Option<Host>> = const { RefCell::new(None) };
}

pub fn any_port() -> net::SocketAddr {
    (net::Ipv4Addr::LOCALHOST, 0).into()
}

/// A stream to watch, and its blocking peer.
pub fn pair() -> (TcpStream, net::TcpStream) {
    let listener = net::TcpListener::bind(any_port()).unwrap();
    let peer = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_read_timeout(Some(TIMEOUT)).unwrap();
    let ours = listener.accept().unwrap().0;
    ours.set_nonblocking(true).unwrap();
    (TcpStream::from_std(ours), peer)
}

/// The same, once `data` has arrived.
pub fn pair_holding(data: &[u8]) -> (TcpStream, net::TcpStream) {
    let (ours, mut peer) = pair();
    peer.write_all(data).unwrap();
    while ours.peek(&mut vec![0; data.len()]).ok() != Some(data.len()) {
        std::thread::yield_now();
    }
    (ours, peer)
}

pub fn assert_closed(mut peer: net::TcpStream) {
    match peer.read(&mut [0]) {
        Ok(len) => assert_eq!(len, 0),
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
    }
}

#[derive(Clone, Default)]
pub struct Count(Rc<Cell<usize>>);

impl Count {
    pub fn add(&self) -> usize {
        self.0.set(self.get() + 1);
        self.get()
    }

    pub fn get(&self) -> usize {
        self.0.get()
    }

    /// A callback that only counts, and so leaves its source ready.
    pub fn callback(&self) -> impl FnMut(&Watch<TcpStream>, Ready) + use<> {
        let count = self.clone();
        move |_, _| _ = count.add()
    }
}

pub fn shared<T>(value: T) -> (Rc<RefCell<T>>, Rc<RefCell<T>>) {
    let value = Rc::new(RefCell::new(value));
    (Rc::clone(&value), value)
}

struct AfterTask<F>(F);

impl<F: Fn() + 'static> Observer for AfterTask<F> {
    fn after_task(&self, _: &'static Location<'static>) {
        (self.0)();
    }
}

/// Runs the loop until `done` holds after a task or a callback. It adds no wake-ups of its own.
#[track_caller]
pub fn run_until(done: impl Fn() -> bool + 'static) {
    let (local, run, caller) =
        (LocalRunner::current().unwrap(), RunLoop::new(), Location::caller());
    let (quit, (is_done, set_done)) = (run.quit_handle(), shared(false));
    let _until = local.observe(AfterTask(move || {
        if done() {
            set_done.replace(true);
            quit.quit();
        }
    }));
    let watchdog = local.timer(move |_| panic!("the run at {caller} is stuck"));
    watchdog.start(TIMEOUT);
    match HOST.with_borrow(Clone::clone) {
        Some(host) => host(&|| *is_done.borrow()),
        None => run.run().unwrap(),
    }
}

/// A host has no such run. But sources are served in the order in which they became ready, so it is
/// idle once a new source is the only one to be served.
pub fn run_until_idle() {
    if HOST.with_borrow(Option::is_none) {
        return RunLoop::new().run_until_idle().unwrap();
    }
    let (all, fences) = (Count::default(), Count::default());
    let count = all.clone();
    let _all = LocalRunner::current().unwrap().observe(AfterTask(move || _ = count.add()));
    loop {
        let (before, count) = (all.get(), fences.clone());
        let (reactor, socket) = (Reactor::current().unwrap(), UdpSocket::bind(any_port()).unwrap());
        let _fence = reactor.watch_once(socket, message_loop_io::Interest::Write, move |_, _| {
            count.add();
        });
        run_to(&fences, fences.get() + 1);
        if all.get() == before + 1 {
            return;
        }
    }
}

#[track_caller]
pub fn run_to(count: &Count, goal: usize) {
    let count = count.clone();
    run_until(move || count.get() >= goal);
}

/// Gives whatever should not happen its chance.
pub fn run_a_while() {
    block_on(sleep(30 * MS));
}

#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Woken(AtomicBool, TaskRunner);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
            _ = self.1.post_task(|| {});
        }
    }

    let (local, mut future) = (LocalRunner::current().unwrap(), pin!(timeout(TIMEOUT, future)));
    // After a lost wake, the timeout's own wake finds the future ready.
    let start = Instant::now();
    let in_time = |_: &T| start.elapsed() < TIMEOUT;
    let Some(host) = HOST.with_borrow(Clone::clone) else {
        return local.block_on(future).unwrap().ok().filter(in_time).expect("stuck");
    };
    let woken = Arc::new(Woken(AtomicBool::new(false), local.task_runner()));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&woken.clone().into())) {
            Poll::Ready(result) => return result.ok().filter(in_time).expect("stuck"),
            Poll::Pending => host(&|| woken.0.swap(false, SeqCst)),
        }
    }
}

/// The system's code, from the source of an error that names its subject.
pub fn system_code(error: &io::Error) -> Option<i32> {
    std::error::Error::source(error)?.downcast_ref::<io::Error>()?.raw_os_error()
}

/// A source that takes no descriptor, and is never ready.
pub struct Quiet;

impl Source for Quiet {
    fn register(&mut self, _: &Registry, _: Token, _: Interest) -> io::Result<()> {
        Ok(())
    }

    fn reregister(&mut self, _: &Registry, _: Token, _: Interest) -> io::Result<()> {
        Ok(())
    }

    fn deregister(&mut self, _: &Registry) -> io::Result<()> {
        Ok(())
    }
}
