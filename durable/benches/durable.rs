//! Compares the stores with their bare engines. Name the parts to run, or none for all:
//!
//! ```sh
//! cargo bench -p message-loop-durable --features nats -- sqlite nats
//! ```
//!
//! Stores are made in `TMPDIR`, which should be on a real disk. A backlog needs 2 GB there.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use message_loop::MessageLoop;
use message_loop_durable::rusqlite::Connection;
use message_loop_durable::{Group, GroupOptions, Message, Order, Store, Topic, TopicOptions};
use tempfile::TempDir;

#[cfg(feature = "nats")]
#[path = "../tests/durable/nats_server.rs"]
mod nats_server;

const BODY: [u8; 100] = [b'x'; 100];
/// How many sends await confirmation at a time, for us and for a peer that can overlap them.
const WINDOW: usize = 4096;
const ROUNDS: usize = 7;
/// How many messages a consumer has in flight.
const IN_FLIGHT: usize = 64;

fn main() {
    let parts: &[(&str, fn())] = &[
        ("sqlite", sqlite),
        ("sqlite-jobs", sqlite_jobs),
        ("sqlite-outbox", sqlite_outbox),
        ("sqlite-backlog", sqlite_backlog),
        #[cfg(feature = "nats")]
        ("nats", nats::sends),
        #[cfg(feature = "nats")]
        ("nats-queues", nats::queues),
        #[cfg(feature = "nats")]
        ("nats-backlog", nats::backlog),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for name in &named {
        assert!(parts.iter().any(|(part, _)| part == name), "this build has no part {name:?}");
    }
    for (name, run) in parts {
        if named.is_empty() || named.iter().any(|named| named == name) {
            run();
        }
    }
}

fn per_second(count: usize, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    count as f64 / started.elapsed().as_secs_f64()
}

/// Runs us and the peer in turn, prints the medians of their rates, and returns ours.
fn compare(
    title: &str,
    goal: impl Into<Option<f64>>,
    mut ours: impl FnMut() -> f64,
    peer: &str,
    mut theirs: impl FnMut() -> f64,
) -> f64 {
    let rounds: (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (ours(), theirs())).unzip();
    let [ours, theirs] = [rounds.0, rounds.1].map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    });
    let ratio = ours / theirs;
    let verdict = goal.into().map_or(format!("ratio {ratio:.2}"), |goal| verdict(ratio, goal));
    println!("{title}: {ours:.0}/s; {peer}: {theirs:.0}/s; {verdict}");
    ours
}

fn verdict(ratio: f64, goal: f64) -> String {
    format!("ratio {ratio:.2}, goal {goal}: {}", if ratio >= goal { "met" } else { "MISSED" })
}

fn plain(_: usize) -> Message {
    Message::new(BODY)
}

fn keyed(n: usize) -> Message {
    Message::new(BODY).key(n.to_string())
}

/// Confirmed sends per second.
fn send(topic: &Topic, count: usize, message: fn(usize) -> Message) -> f64 {
    per_second(count, || {
        let mut unconfirmed = VecDeque::new();
        for n in 0..count {
            unconfirmed.push_back(topic.send(message(n)));
            let keep = if n + 1 == count { 0 } else { WINDOW - 1 };
            while unconfirmed.len() > keep {
                unconfirmed.pop_front().unwrap().wait().unwrap();
            }
        }
    })
}

/// Messages pulled and acknowledged per second.
fn receive(group: &Group, count: usize) -> f64 {
    per_second(count, || {
        let mut left = count;
        while left > 0 {
            let deliveries =
                group.pull(IN_FLIGHT.min(left), Duration::from_secs(60)).wait().unwrap();
            assert!(!deliveries.is_empty());
            left -= deliveries.len();
            let acks: Vec<_> = deliveries.into_iter().map(|delivery| delivery.ack()).collect();
            acks.into_iter().for_each(|ack| ack.wait().unwrap());
        }
    })
}

fn topic_at(location: impl AsRef<Path>, queues: u32) -> (Topic, Group) {
    let store = Store::open(location).wait().unwrap();
    let options = TopicOptions::new().queues(queues);
    let topic = store.topic_with(&format!("of{queues}"), options).wait().unwrap();
    let group = topic.group("group").wait().unwrap();
    (topic, group)
}

/// Speed "holds" if 5,000 queues keep four fifths of the speed of 64.
fn compare_queues(
    engine: &str,
    few: impl AsRef<Path>,
    many: impl AsRef<Path>,
    sends: usize,
    receives: usize,
) {
    let (few, many) = (topic_at(few, 64), topic_at(many, 5000));
    compare(
        &format!("{engine}, sends to 5,000 queues"),
        0.8,
        || send(&many.0, sends, keyed),
        "64 queues",
        || send(&few.0, sends, keyed),
    );
    compare(
        &format!("{engine}, receives from 5,000 queues"),
        0.8,
        || receive(&many.1, receives),
        "64 queues",
        || receive(&few.1, receives),
    );
}

/// A database as durable as a store, with a table of messages.
fn bare_database(path: &Path) -> Connection {
    let bare = Connection::open(path).unwrap();
    let same_durability =
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
    bare.execute_batch(&format!("{same_durability}; CREATE TABLE messages (body BLOB)")).unwrap();
    bare
}

fn sqlite() {
    let directory = TempDir::new().unwrap();
    let file = |name| directory.path().join(name);
    let bare = bare_database(&file("bare"));
    let mut insert = bare.prepare("INSERT INTO messages VALUES (?)").unwrap();
    let mut one_by_one =
        || per_second(2000, || (0..2000).for_each(|_| assert_eq!(insert.execute([BODY]), Ok(1))));

    let (topic, group) = topic_at(file("ours"), 1);
    let ours = || send(&topic, 100_000, plain);
    compare("SQLite, confirmed sends", 10.0, ours, "a transaction each", &mut one_by_one);
    let awaited = || {
        per_second(2000, || (0..2000).for_each(|n| assert!(topic.send(plain(n)).wait().is_ok())))
    };
    compare(
        "SQLite, sends awaited one by one",
        None,
        awaited,
        "a transaction each",
        &mut one_by_one,
    );
    println!("SQLite, receives from one queue: {:.0}/s", receive(&group, 2000));
    let started = Instant::now();
    topic.send(Message::new(BODY).urgent()).wait().unwrap();
    assert!(group.pull(1, Duration::ZERO).wait().unwrap()[0].message.urgent);
    let (elapsed, backlog) = (started.elapsed(), group.backlog().wait().unwrap());
    println!("SQLite, an urgent message behind {backlog}: {elapsed:.1?}");
    compare_queues("SQLite", file("few"), file("many"), 50_000, 10_000);
}

/// Messages per second through a handler that does nothing.
fn consume(group: &Group, count: usize, in_flight: usize) -> f64 {
    let (handle, handled) = futures_channel::mpsc::unbounded();
    let stop = handled.take(count).count();
    let consuming = group.consume_until(stop, in_flight, async |_| {
        // Those that were in flight at the stop are no longer counted.
        let _ = handle.unbounded_send(());
        Ok(())
    });
    per_second(count, || MessageLoop::new().local_runner().block_on(consuming).unwrap().unwrap())
}

/// A topic of one queue as a job queue, under each order.
fn sqlite_jobs() {
    const JOBS: usize = 10_000;
    const GOAL: f64 = 20_000.0;
    let directory = TempDir::new().unwrap();
    let (topic, in_order) = topic_at(directory.path().join("jobs"), 1);
    send(&topic, (JOBS + 2 * IN_FLIGHT) * ROUNDS, keyed);
    for (order, in_flight) in
        [(Order::Unordered, IN_FLIGHT), (Order::PerKey, IN_FLIGHT), (Order::Unordered, 12)]
    {
        let name = format!("{order:?}, {in_flight} in flight");
        let group = topic.group_with(&name, GroupOptions::new().order(order)).wait().unwrap();
        let rate = compare(
            &format!("SQLite, handled from one queue, {name}"),
            None,
            || consume(&group, JOBS, in_flight),
            "in the queue's order",
            || consume(&in_order, 500, in_flight),
        );
        println!("  against {GOAL}/s: {}", verdict(rate / GOAL, 1.0));
    }
}

/// An order and its message in one transaction, against an outbox table written by hand.
fn sqlite_outbox() {
    let directory = TempDir::new().unwrap();
    let [ours, theirs] = ["ours", "theirs"].map(|name| directory.path().join(name));
    let (mut app, mut bare) = (bare_database(&ours), bare_database(&theirs));
    let topic = Store::open_in_database(&ours).wait().unwrap().topic("outbox").wait().unwrap();
    bare.execute_batch("CREATE TABLE outbox (body BLOB)").unwrap();
    let commits = |db: &mut Connection, announce: &dyn Fn(&Connection)| {
        per_second(1000, || {
            for _ in 0..1000 {
                let tx = db.transaction().unwrap();
                tx.execute("INSERT INTO messages VALUES (?)", [BODY]).unwrap();
                announce(&tx);
                tx.commit().unwrap();
            }
        })
    };
    compare(
        "SQLite, transactions with send_in",
        None,
        || commits(&mut app, &|tx| assert!(topic.send_in(tx, plain(0)).is_ok())),
        "with a table by hand",
        || {
            commits(&mut bare, &|tx| {
                assert_eq!(tx.execute("INSERT INTO outbox VALUES (?)", [BODY]), Ok(1))
            })
        },
    );
    let delayed = |n| plain(n).delay(Duration::from_secs(3600));
    compare(
        "SQLite, delayed sends",
        None,
        || send(&topic, 50_000, delayed),
        "immediate",
        || send(&topic, 50_000, plain),
    );
}

/// The most memory that the process has had since the last call, in MB. It needs Linux.
fn peak_memory() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1000.0
}

/// Memory is "flat" if a backlog a hundred times as long takes at most a quarter more.
fn compare_backlogs(engine: &str, location: impl AsRef<Path>) {
    let (topic, group) = topic_at(location, 64);
    peak_memory();
    let grow = |by: usize| {
        let (sends, receives) = (send(&topic, by + 20_000, keyed), receive(&group, 20_000));
        let (backlog, memory) = (group.backlog().wait().unwrap(), peak_memory());
        print!("{engine}, backlog of {backlog}: {memory:.1} MB, ");
        println!("{sends:.0} sends/s, {receives:.0} receives/s");
        memory
    };
    let (small, large) = (grow(100_000), grow(9_900_000));
    println!(
        "{engine}, memory of the small backlog over the large: {}",
        verdict(small / large, 0.8)
    );
}

fn sqlite_backlog() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("backlog");
    compare_backlogs("SQLite", &file);
    let started = Instant::now();
    Store::open(&file).wait().unwrap();
    let size = file.metadata().unwrap().len() / 1_000_000;
    println!("SQLite, opening that file of {size} MB: {:.1?}", started.elapsed());
}

#[cfg(feature = "nats")]
mod nats {
    use message_loop_durable::async_nats::{self, Subject, jetstream};

    use super::nats_server::NatsServer;
    use super::*;

    const COUNT: usize = 100_000;

    pub fn sends() {
        let server = NatsServer::start("");
        let topic = Store::open(&server.url).wait().unwrap().topic("ours").wait().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let bare = runtime.block_on(async {
            let bare = jetstream::new(async_nats::connect(&server.url).await.unwrap());
            // The server has the same work to do: a stream on a wildcard, stored in files.
            let subjects = vec!["ml.bare.*".to_owned()];
            let config = jetstream::stream::Config {
                name: "bare".to_owned(),
                subjects,
                ..Default::default()
            };
            bare.create_stream(config).await.unwrap();
            bare
        });
        let publish = async || {
            let mut unconfirmed = VecDeque::new();
            for _ in 0..COUNT {
                let ack = bare.publish(Subject::from_static("ml.bare.0"), BODY.as_slice().into());
                unconfirmed.push_back(ack.await.unwrap());
                if unconfirmed.len() == WINDOW {
                    unconfirmed.pop_front().unwrap().await.unwrap();
                }
            }
            for ack in unconfirmed {
                ack.await.unwrap();
            }
        };
        let theirs = || per_second(COUNT, || runtime.block_on(publish()));
        compare(
            "NATS, confirmed sends",
            0.9,
            || send(&topic, COUNT, plain),
            "bare async-nats",
            theirs,
        );
    }

    pub fn backlog() {
        compare_backlogs("NATS", &NatsServer::start("").url);
    }

    pub fn queues() {
        let [few, many] = [(); 2].map(|()| NatsServer::start(""));
        compare_queues("NATS", &few.url, &many.url, 30_000, 2000);
    }
}
