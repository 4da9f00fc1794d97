//! Stores that earlier versions wrote. The fixtures must never be regenerated.
//!
//! Each was written by the code that introduced its format, and those of NATS by server 2.9.10.
//! `Orders` has two queues. Its group `audit` has acknowledged the first message, and `billing`:
//!
//! | Offset | Body | Key | What `billing` did |
//! |---|---|---|---|
//! | 1 | acknowledged | a | Acknowledged it. It also has the label `label` and the id `id` |
//! | 2 | dead | a | Made it a dead letter, for the reason `poison` |
//! | 3, then 7 | replayed | a | Made it a dead letter, and replayed that |
//! | 4 | held | b | Held it when the store closed |
//! | 5 | retried | a | Failed it twice |
//! | 6 | waiting | a | Nothing yet |
//!
//! `trimmed` is read-only, and has dropped its three messages.

use std::fs;
use std::path::{Path, PathBuf};

use crate::file::holding;
use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures").join(name)
}

fn assert_whole(place: &Place) {
    let store = place.open();
    let orders = &store.status().ok()[0];
    let counts =
        orders.groups.iter().map(|group| (&*group.name, group.backlog, group.dead_letters));
    assert_eq!(counts.collect::<Vec<_>>(), [("audit", 6, 0), ("billing", 4, 1)]);

    let topic = store.topic("Orders").ok();
    assert_eq!(
        (topic.queues(), &*kept(&topic)),
        (2, "acknowledged dead replayed held retried waiting")
    );
    let first = Message::new("acknowledged").key("a").label("label").id("id");
    assert_eq!(topic.read(1, 1).ok()[0].message, first);
    assert_eq!(topic.send(Message::new("new").key("a")).ok().offset, 8);

    let billing = topic.group("billing").ok();
    let [letter] = &billing.dead_letters(0, 9).ok()[..] else { panic!() };
    assert_eq!((&*text(&letter.message), letter.offset, &*letter.reason), ("dead", 2, "poison"));
    billing.replay_dead_letter(letter.number).ok();
    let mut seen = [(); 6].map(|()| {
        let delivery = next(&billing);
        let seen = (delivery.queue, format!("{} {}", text(&delivery.message), delivery.attempt()));
        delivery.ack().ok();
        seen
    });
    seen.sort_by_key(|(queue, _)| *queue);
    let expected = ["retried 3", "waiting 1", "replayed 1", "new 1", "dead 1", "held 2"];
    assert_eq!(
        (seen.map(|(_, seen)| seen), billing.backlog().ok()),
        (expected.map(String::from), 0)
    );
    let audited = drain(&topic.group("audit").ok());
    assert!(audited.contains("held"));
    assert_eq!(
        audited.replace("held", "").split_whitespace().collect::<Vec<_>>(),
        ["dead", "replayed", "retried", "waiting", "new"]
    );

    let trimmed = store.topic("trimmed").ok();
    assert_eq!(trimmed.send(Message::new("a")).refused(), ErrorKind::Denied);
    trimmed.set_access(Access::ReadWrite).ok();
    assert_eq!(trimmed.send(Message::new("a")).ok().offset, 4);
    assert_eq!(drain(&trimmed.group("g").ok()), "a");
    store.close().ok();
}

#[test]
fn a_file_of_each_format_opens_whole() {
    for name in ["format-1.db", "format-2.db"] {
        let place = holding(&fs::read(fixture(name)).unwrap());
        assert_whole(&place);
        let invoice =
            "SELECT number FROM invoices INDEXED BY invoices_by_customer WHERE customer = 'ada'";
        let number: i64 =
            place.open().sql(move |db| Ok(db.query_row(invoice, [], |row| row.get(0))?)).ok();
        assert_eq!(number, 7);
    }
}

#[test]
fn a_file_of_format_1_opens_although_a_view_has_lost_its_table() {
    let place = holding(&fs::read(fixture("format-1.db")).unwrap());
    let stale = "CREATE TABLE old (n); CREATE VIEW stale AS SELECT n FROM old; DROP TABLE old";
    place.db().execute_batch(stale).unwrap();
    assert_whole(&place);
}

#[test]
fn a_file_of_format_2_keeps_its_delays_times_to_live_and_orders() {
    let place = holding(&fs::read(fixture("format-2.db")).unwrap());
    let (store, century) = (place.open(), 100 * 365 * 24 * HOUR);
    let jobs = &store.status().ok()[1];
    assert_eq!(
        (&*jobs.name, jobs.delayed, jobs.groups[0].last_error.as_deref()),
        ("jobs", 1, Some("offline"))
    );
    let group = store.topic("jobs").ok().group("by key").ok();
    let deliveries = group.pull(9, NOW).ok();
    assert_eq!(texts(&deliveries), "a/1 b/1");
    assert_eq!((deliveries[0].attempt(), deliveries[1].message.time_to_live), (2, Some(century)));
}

#[test]
#[cfg(feature = "nats")]
fn a_server_of_each_format_opens_whole() {
    for name in ["format-1-nats", "format-2-nats"] {
        let mut server = crate::nats_server::NatsServer::start("");
        server.crash(|streams| crate::nats_crashes::copy_folder(&fixture(name), &streams));
        assert_whole(&Place::on(server));
    }
}
