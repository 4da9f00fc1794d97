//! What is measured, whatever the toolkit.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use message_loop::TaskRunner;
use message_loop_benches::Sample;
use message_loop_io::{Interest, Reactor, net};

const TASKS: usize = 100_000;
const INPUTS: usize = 300;

/// A way to run a closure on the UI thread.
pub trait Post {
    fn post(&self, task: impl FnOnce() + Send + 'static);
}

impl Post for TaskRunner {
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.post_task(task).unwrap();
    }
}

/// From the first post on this thread until the last task has run.
pub fn flood(ui: &impl Post) -> Sample {
    let (finish, finished) = mpsc::channel();
    let start = Instant::now();
    (0..TASKS).for_each(|number| ui.post(move || _ = black_box(number)));
    ui.post(move || finish.send(start.elapsed()).unwrap());
    Sample::per(finished.recv().unwrap(), TASKS)
}

/// From `send_input` until its handler starts, while 1,000 tasks of 10 µs repost themselves.
pub fn input_latency(
    flooded: Option<&TaskRunner>,
    gap: Duration,
    mut send_input: impl FnMut(),
    handled: &Receiver<Instant>,
) -> Sample {
    fn work(ui: TaskRunner, stop: Arc<AtomicBool>) {
        if !stop.load(Relaxed) {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(10) {}
            ui.clone().post(|| work(ui, stop));
        }
    }
    let stop = Arc::new(AtomicBool::new(false));
    flooded.iter().cycle().take(1_000).for_each(|&ui| work(ui.clone(), Arc::clone(&stop)));
    let latencies = (0..INPUTS).map(|_| {
        // At no fixed phase of a slice.
        thread::sleep(gap + Duration::from_micros(fastrand::u64(500..3_000)));
        let sent = Instant::now();
        send_input();
        handled.recv().unwrap() - sent
    });
    let sample = Sample::of_latencies(latencies.collect());
    stop.store(true, Relaxed);
    flooded.inspect(|ui| ui.flush().unwrap());
    sample
}

/// The same for a byte over loopback TCP, which the loop's own reactor watches.
pub fn socket_latency(ui: &TaskRunner, is_flooded: bool) -> Sample {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (socket, (handle, handled)) = (listener.accept().unwrap().0, mpsc::channel());
    peer.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
    ui.post(move || {
        let (reactor, socket) = (Reactor::current().unwrap(), net::TcpStream::from_std(socket));
        let watch = reactor.watch(socket, Interest::Read, move |mut watch, _| {
            let start = Instant::now();
            match watch.read(&mut [0; 64]) {
                Ok(0) => watch.end(),
                Ok(_) => handle.send(start).unwrap(),
                Err(_) => {}
            }
        });
        watch.unwrap().detach();
    });
    ui.flush().unwrap();
    let send = || peer.write_all(&[0]).unwrap();
    input_latency(is_flooded.then_some(ui), Duration::ZERO, send, &handled)
}
