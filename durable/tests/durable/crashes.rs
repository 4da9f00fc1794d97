//! Senders and consumers in other processes, which are killed.

use std::collections::{BTreeSet, HashMap};
use std::thread;
use std::time::Duration;

use crate::consuming::run;
use crate::process::{Process, started};
use crate::support::*;

const KILLS: usize = 200;
const QUEUES: u32 = 4;

fn join(store: &Store) -> Group {
    let options = no_back_off().lease(SHORT_LEASE).attempts(u32::MAX);
    store.topic("topic").ok().group_with("g", options).ok()
}

/// Reports a message and acknowledges it. On SQLite it also records it, exactly once.
fn consume(mut delivery: Delivery, location: &str, report: impl FnOnce(String)) -> Pending<()> {
    let body = text(&delivery.message);
    report(body.clone());
    if !location.contains("://") {
        delivery.write_with_ack(|db| {
            Ok(db.execute("INSERT INTO done VALUES (?)", [body]).map(drop)?)
        });
    }
    delivery.ack()
}

/// A sender or a consumer that goes on until it is killed.
#[test]
#[ignore = "not a test, but the body of a child process"]
fn child() {
    let (role, location) = started();
    let store = Store::open(&location).ok();
    if role == "consumer" {
        let group = join(&store);
        loop {
            let deliveries = group.pull(3, PATIENCE).ok().into_iter();
            let acks = deliveries.map(|d| consume(d, &location, |body| println!(">got {body}")));
            // An acknowledgement may be refused: on a loaded machine the short lease can run out.
            acks.collect::<Vec<_>>().into_iter().for_each(|ack| drop(ack.wait()));
        }
    }
    let topic = store.topic("topic").ok();
    for burst in 0.. {
        let bodies = [0, 1, 2].map(|n| format!("{role}/{:06}", 3 * burst + n));
        let label = "padding ".repeat(100);
        let sends =
            bodies.clone().map(|body| topic.send(Message::new(body).key(&role).label(&label)));
        for (body, send) in bodies.into_iter().zip(sends) {
            send.ok();
            println!(">confirmed {body}");
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn bodies<'a>(reports: &'a [String], verb: &str) -> BTreeSet<&'a str> {
    reports.iter().filter_map(|report| report.strip_prefix(verb)).collect()
}

/// Kills a sender and a consumer, which run together, over and over. Returns every report.
fn kill_repeatedly(place: &Place) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(9);
    let options = TopicOptions::new().queues(QUEUES).retention(Retention::Acknowledged(NOW));
    place.open().topic_with("topic", options).ok();
    let mut reports = Vec::new();
    for round in 0..KILLS / 2 {
        let roles = [format!("sender{round}"), "consumer".to_owned()];
        let processes = roles.map(|role| Process::start("crashes::child", &role, place));
        // One round in five is cut short while the store opens, and the others in mid-work.
        let reports_awaited = if round % 5 == 4 { 1 } else { 2 };
        for process in &processes {
            reports.extend((0..reports_awaited).map(|_| process.report()));
        }
        for process in processes {
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            reports.extend(process.kill());
        }
    }
    let group = join(&place.open());
    while group.backlog().ok() > 0 {
        for delivery in group.pull(9, SHORT_LEASE).ok() {
            drop(consume(delivery, &place.location, |body| reports.push(format!("got {body}"))));
        }
    }
    let (confirmed, got) = (bodies(&reports, "confirmed "), bodies(&reports, "got "));
    println!("{} confirmed, {} received", confirmed.len(), got.len());
    assert!(confirmed.len() >= KILLS / 4);
    assert_eq!(confirmed.difference(&got).collect::<Vec<_>>(), [] as [&&str; 0], "lost");
    // A killed consumer's message comes again, but never after a later one of its key.
    let mut latest = HashMap::new();
    for body in reports.iter().filter_map(|report| report.strip_prefix("got ")) {
        let before = latest.insert(body.split_once('/').unwrap().0, body);
        assert!(before <= Some(body), "{body} came after {before:?}");
    }
    reports
}

#[test]
#[cfg(feature = "nats")]
fn two_hundred_kills_lose_nothing_and_keep_the_order_on_nats() {
    kill_repeatedly(&Place::nats());
}

#[test]
fn two_hundred_kills_lose_nothing_and_repeat_no_write_on_sqlite() {
    let place = Place::sqlite();
    place.open().sql(|db| Ok(db.execute_batch("CREATE TABLE done (body TEXT)")?)).ok();
    let reports = kill_repeatedly(&place);
    let done: Vec<String> = place
        .open()
        .sql(|db| {
            let mut all = db.prepare("SELECT body FROM done ORDER BY rowid")?;
            Ok(all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
        .ok();
    // Each sender's messages were written once each, in order, and with no gap.
    let mut counts = HashMap::new();
    for (sender, number) in done.iter().map(|body| body.split_once('/').unwrap()) {
        let count = counts.entry(sender).or_insert(0);
        assert_eq!(number.parse(), Ok(*count), "{sender}");
        *count += 1;
    }
    assert!(bodies(&reports, "confirmed ").is_subset(&bodies(&done, "")));
}

#[test]
#[ignore = "not a test, but the body of a child process"]
fn poisoned_consumer() {
    let group = poisoned_group(&Store::open(started().1).ok());
    let handler = async |delivery: &mut Delivery| {
        // The others are still in flight when the poison takes effect.
        let is_poison = delivery.message.body == b"poison";
        message_loop::sleep(Duration::from_millis(if is_poison { 20 } else { 60 })).await;
        if is_poison {
            std::process::exit(1);
        }
        println!(">handled {}", text(&delivery.message));
        Ok(())
    };
    let emptied = async {
        while group.backlog().await.unwrap() > 0 {
            message_loop::sleep(Duration::from_millis(10)).await;
        }
    };
    run(&message_loop::MessageLoop::new(), group.consume_until(emptied, 4, handler)).unwrap();
    println!(">emptied");
}

fn poisoned_group(store: &Store) -> Group {
    store.topic("topic").ok().group_with("g", no_back_off().lease(5 * SHORT_LEASE).attempts(2)).ok()
}

on_both_stores! {
    a_message_that_kills_its_process_dies_alone,
}

fn a_message_that_kills_its_process_dies_alone(place: &Place) {
    send(&place.topic(4), "a poison b c");
    let mut reports = Vec::new();
    while !reports.contains(&"emptied".to_owned()) {
        reports.extend(Process::start("crashes::poisoned_consumer", "", place).reports.iter());
        assert!(reports.len() < 20, "{reports:?}");
    }
    assert_eq!(bodies(&reports, "handled "), ["a", "b", "c"].into());
    assert_eq!(dead(&poisoned_group(&place.open())), "poison");
    if !place.is_nats() {
        let mut locks = place.files();
        locks.retain(|file| file.to_str().unwrap().contains("-member-"));
        assert!(locks.len() <= 1, "the dead have left {locks:?}");
    }
}
