//! Timing round trips, as a library's own thread would. Nothing here knows of the loop.

use std::error::Error;
use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use wayland_client::backend::WaylandError;
use wayland_client::protocol::wl_callback::{Event, WlCallback};
use wayland_client::{Connection, Dispatch, QueueHandle};

const PAUSE: Duration = Duration::from_millis(5);

/// Starts a thread that reports until the connection fails, or `report` returns false.
pub fn start(connection: Connection, report: impl Fn(Duration) -> bool + Send + 'static) {
    thread::spawn(move || {
        while time_round_trip(&connection).is_ok_and(&report) {
            thread::sleep(PAUSE);
        }
    });
}

/// `Connection::roundtrip` would not do. If the other thread reads its answer before it has prepared
/// its own read, it waits for one more event.
fn time_round_trip(connection: &Connection) -> Result<Duration, Box<dyn Error>> {
    let (mut queue, start) = (connection.new_event_queue(), Instant::now());
    connection.display().sync(&queue.handle(), ());
    loop {
        let guard = connection.prepare_read();
        if queue.dispatch_pending(&mut Probe)? > 0 {
            return Ok(start.elapsed());
        }
        let Some(guard) = guard else { continue };
        connection.flush()?;
        poll(&mut [PollFd::new(connection, PollFlags::IN)], None)?;
        match guard.read() {
            Err(WaylandError::Io(error)) if error.kind() == ErrorKind::WouldBlock => {}
            result => _ = result?,
        }
    }
}

struct Probe;

impl Dispatch<WlCallback, ()> for Probe {
    fn event(
        _: &mut Self,
        _: &WlCallback,
        _: Event,
        _: &(),
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
    }
}
