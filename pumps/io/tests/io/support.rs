use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::net;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

use message_loop::{LocalRunner, MessageLoop, Observer, QuitHandle, RunLoop, sleep, timeout};
use message_loop_io::mio::event::Source;
use message_loop_io::mio::{Interest, Registry, Token};
use message_loop_io::net::TcpStream;
use message_loop_io::{IoPump, Ready, Watch};

/// Only a test that fails waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const MS: Duration = Duration::from_millis(1);

pub type Io = MessageLoop<IoPump>;

pub fn io_loop() -> Io {
    MessageLoop::with_pump(IoPump::new().unwrap())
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

/// Runs the loop until `done` holds after a task or a callback. It adds no wake-ups of its own.
#[track_caller]
pub fn run_until(done: impl Fn() -> bool + 'static) {
    struct Until<F>(F, QuitHandle);

    impl<F: Fn() -> bool + 'static> Observer for Until<F> {
        fn after_task(&self, _: &'static Location<'static>) {
            if (self.0)() {
                self.1.quit();
            }
        }
    }

    let (local, run, caller) =
        (LocalRunner::current().unwrap(), RunLoop::new(), Location::caller());
    let _until = local.observe(Until(done, run.quit_handle()));
    let watchdog = local.timer(move |_| panic!("the run at {caller} is stuck"));
    watchdog.start(TIMEOUT);
    run.run().unwrap();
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
    LocalRunner::current().unwrap().block_on(timeout(TIMEOUT, future)).unwrap().expect("stuck")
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
