//! An outbox on the command line.
//!
//! ```sh
//! printf 'one\ntwo\n' | cargo run --release -p message-loop-durable --example outbox -- outbox.db send
//! cargo run --release -p message-loop-durable --example outbox -- outbox.db drain
//! ```
//!
//! With `--features nats`, the store may be a `nats://` or `tls://` URL.

use std::error::Error;
use std::io::{self, BufRead, Read, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{env, thread};

use message_loop_durable::{GroupOptions, Message, Pending, Receipt, Store, Topic};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// How many lines may await confirmation. Even the longest stay within the store's limit.
const WINDOW: usize = 256;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (location, command): (_, fn(Topic) -> Result<()>) = match &arguments[..] {
        [location, command] if command == "send" => (location, send),
        [location, command] if command == "drain" => (location, drain),
        _ => {
            eprintln!("usage: outbox STORE send|drain");
            return ExitCode::from(2);
        }
    };
    let run = || -> Result<()> {
        let store = Store::open(location).wait()?;
        let result = command(store.topic("outbox").wait()?);
        result.and(store.close().wait().map_err(Into::into))
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("outbox: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Queues each line of stdin, and prints it once it is confirmed.
fn send(topic: Topic) -> Result<()> {
    // Reading goes on while earlier lines are being written, so that many share each sync.
    let (sent, unconfirmed) = mpsc::sync_channel(WINDOW);
    let reader = thread::spawn(move || send_lines(&topic, &sent));
    for (line, receipt) in unconfirmed {
        receipt.wait()?;
        print_line(line)?;
    }
    reader.join().expect("the reader does not panic")
}

fn send_lines(topic: &Topic, sent: &SyncSender<(Vec<u8>, Pending<Receipt>)>) -> Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if (&mut input).take(Message::MAX_BODY as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() > Message::MAX_BODY {
            return Err(format!("a line is over the limit of {} bytes", Message::MAX_BODY).into());
        }
        let receipt = topic.send(Message::new(line.clone()));
        sent.send((line, receipt)).map_err(|_| "nobody is waiting for confirmations")?;
    }
}

/// Prints each waiting message in order, and acknowledges it.
fn drain(topic: Topic) -> Result<()> {
    // A line is never to blame when printing fails, so it never becomes a dead letter.
    let options = GroupOptions::new().attempts(u32::MAX).back_off(Duration::ZERO, Duration::ZERO);
    let group = topic.group_with("drain", options.lease(Duration::from_secs(2))).wait()?;
    let pull = || group.pull(1, Duration::from_millis(50));
    let mut next = pull();
    loop {
        let pulled = next.wait()?.pop();
        // If another drain was killed, its message is in the backlog until its lease runs out.
        if pulled.is_none() && group.backlog().wait()? == 0 {
            return Ok(());
        }
        // A pull that is already waiting shares the acknowledgement's sync.
        next = pull();
        if let Some(delivery) = pulled {
            print_line(delivery.message.body.clone())?;
            delivery.ack().wait()?;
        }
    }
}

fn print_line(mut line: Vec<u8>) -> io::Result<()> {
    line.push(b'\n');
    io::stdout().write_all(&line)
}
