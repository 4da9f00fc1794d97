//! An outbox on the command line.
//!
//! ```sh
//! printf 'one\ntwo\n' | cargo run --release -p message-loop-durable --example outbox -- outbox.db send
//! cargo run --release -p message-loop-durable --example outbox -- outbox.db status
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

use message_loop_durable::{GroupOptions, GroupStatus, Message, Pending, Receipt, Store, Topic};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// How many lines may await confirmation. Even the longest stay within the store's limit.
const WINDOW: usize = 256;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (location, command): (_, fn(&Store) -> Result<()>) = match &arguments[..] {
        [location, command] if command == "send" => (location, send),
        [location, command] if command == "drain" => (location, drain),
        [location, command] if command == "status" => (location, status),
        _ => {
            eprintln!("usage: outbox STORE send|drain|status");
            return ExitCode::from(2);
        }
    };
    let run = || -> Result<()> {
        let store = Store::open(location).wait()?;
        let result = command(&store);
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
fn send(store: &Store) -> Result<()> {
    let topic = store.topic("outbox").wait()?;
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
fn drain(store: &Store) -> Result<()> {
    let topic = store.topic("outbox").wait()?;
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

/// Prints a table with a row for each group, and for each topic that has none.
fn status(store: &Store) -> Result<()> {
    let heading = [
        "TOPIC",
        "KEPT",
        "DELAYED",
        "GROUP",
        "BACKLOG",
        "IN FLIGHT",
        "DEAD",
        "OLDEST",
        "LAST ERROR",
    ];
    let mut rows = vec![heading.map(String::from).to_vec()];
    for topic in store.status().wait()? {
        let start = [printable(&topic.name), topic.messages.to_string(), topic.delayed.to_string()];
        if topic.groups.is_empty() {
            rows.push([&start[..], &["-"; 6].map(String::from)].concat());
        }
        rows.extend(topic.groups.iter().map(|group| [&start[..], &cells(group)].concat()));
    }
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    for row in &rows {
        let padded = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        print_line(padded.collect::<String>().trim_end().into())?;
    }
    Ok(())
}

fn cells(group: &GroupStatus) -> [String; 6] {
    let age = |age: Duration| match age.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    };
    [
        printable(&group.name),
        group.backlog.to_string(),
        group.in_flight.to_string(),
        group.dead_letters.to_string(),
        group.oldest_age.map_or("-".into(), age),
        group.last_error.as_deref().map_or("-".into(), printable),
    ]
}

/// Names and errors are any text, and a line break or an escape code would wreck the table.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn print_line(mut line: Vec<u8>) -> io::Result<()> {
    line.push(b'\n');
    io::stdout().write_all(&line)
}
