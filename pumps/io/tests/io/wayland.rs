//! A Wayland client, against a compositor that only answers `wl_display.sync`.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use futures_lite::future::zip;
use message_loop::{LocalRunner, sleep};
use message_loop_io::wayland::dispatch_until;
use wayland_client::protocol::wl_callback::{Event, WlCallback};
use wayland_client::{Connection, Dispatch, DispatchError, QueueHandle};

use crate::support::*;

const DISPLAY: u32 = 1;

/// A message with one argument.
fn message(object: u32, opcode: u32, argument: u32) -> Vec<u8> {
    [object, 12 << 16 | opcode, argument].map(u32::to_ne_bytes).concat()
}

/// Hangs up after so many answers, or when the client does.
fn start_compositor(mut socket: UnixStream, mut answers: usize) {
    thread::spawn(move || {
        let mut request = [0; 12];
        while answers > 0 && socket.read_exact(&mut request).is_ok() {
            let callback = u32::from_ne_bytes(request[8..].try_into().unwrap());
            if request[..] == message(DISPLAY, 0, callback) {
                _ = socket.write_all(&message(callback, 0, 0));
                answers -= 1;
            }
        }
    });
}

fn connect(answers: usize) -> Connection {
    let (ours, theirs) = UnixStream::pair().unwrap();
    start_compositor(theirs, answers);
    Connection::from_socket(ours).unwrap()
}

/// Counts answers, and asks again after each.
struct Answers(usize);

impl Dispatch<WlCallback, ()> for Answers {
    fn event(
        answers: &mut Self,
        _: &WlCallback,
        _: Event,
        _: &(),
        connection: &Connection,
        queue: &QueueHandle<Self>,
    ) {
        answers.0 += 1;
        connection.display().sync(queue, ());
    }
}

/// Only the connection wakes the loop, so one lost event or missed flush stops this for good.
async fn round_trips(connection: &Connection, count: usize) -> Result<(), DispatchError> {
    let queue = connection.new_event_queue();
    connection.display().sync(&queue.handle(), ());
    dispatch_until(connection, queue, &RefCell::new(Answers(0)), |it| it.0 >= count).await
}

#[test]
fn events_arrive_although_another_thread_reads_the_connection() {
    let (_main, connection) = (io_loop(), connect(2_100));
    let shared = connection.clone();
    let reader = thread::spawn(move || {
        let mut queue = shared.new_event_queue();
        while queue.blocking_dispatch(&mut ()).is_ok() {}
    });
    block_on(round_trips(&connection, 2_000)).unwrap();
    // The other thread now sleeps in its read. That must not keep the loop from its timers.
    let idle = RefCell::new(());
    let serve = dispatch_until(&connection, connection.new_event_queue(), &idle, |()| false);
    block_on(futures_lite::future::or(async { serve.await.unwrap() }, sleep(30 * MS)));
    block_on(round_trips(&connection, 200)).unwrap_err();
    reader.join().unwrap();
}

#[test]
fn requests_and_events_get_through_a_flood_of_tasks() {
    fn flood() {
        _ = LocalRunner::current().map(|local| local.post_task(flood));
    }
    let _main = io_loop();
    flood();
    block_on(round_trips(&connect(usize::MAX), 20)).unwrap();
}

#[test]
fn a_request_that_finds_the_socket_full_is_sent_once_there_is_room() {
    let (_main, (mut ours, theirs)) = (io_loop(), UnixStream::pair().unwrap());
    ours.set_nonblocking(true).unwrap();
    while ours.write_all(&message(DISPLAY, 9, 0)).is_ok() {}
    let connection = Connection::from_socket(ours).unwrap();
    let start_late = async {
        sleep(10 * MS).await;
        // By then the loop sleeps, and only the room can wake it.
        thread::spawn(move || (thread::sleep(30 * MS), start_compositor(theirs, 1)));
    };
    block_on(zip(round_trips(&connection, 1), start_late)).0.unwrap();
}

#[test]
fn the_compositors_end_is_an_error_after_its_last_events() {
    let _main = io_loop();
    block_on(round_trips(&connect(3), 3)).unwrap();
    assert!(matches!(block_on(round_trips(&connect(3), 4)), Err(DispatchError::Backend(_))));
}
