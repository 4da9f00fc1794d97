//! Clocks on SQLite: leases, delays, times to live, and retention.

use std::time::Duration;

use crate::support::*;

fn topic_keeping(place: &Place, retention: Retention) -> Topic {
    place.open().topic_with("topic", TopicOptions::new().retention(retention)).ok()
}

#[test]
fn a_live_member_keeps_its_message_when_the_clock_is_stepped_and_a_dead_one_loses_it() {
    let place = Place::sqlite();
    let store = place.open();
    let topic = store.topic("topic").ok();
    send(&topic, "a b");
    let (holder, rival) = (topic.group("g").ok(), place.topic(1).group("g").ok());
    let first = next(&holder);
    place.pass_time(HOUR);
    assert_eq!(texts(&rival.pull(9, NOW).ok()), "");
    place.pass_time(HOUR);
    assert_eq!(texts(&holder.pull(9, NOW).ok()), "");
    first.ack().ok();

    let _second = next(&holder);
    store.close().ok();
    assert_eq!(texts(&rival.pull(9, NOW).ok()), "");
    place.pass_time(Duration::from_secs(11));
    assert_eq!(texts(&rival.pull(9, NOW).ok()), "b");
}

#[test]
fn a_live_member_keeps_its_message_while_the_write_lock_outlasts_its_lease() {
    let place = Place::sqlite();
    send(&place.topic(1), "a b");
    let [holder, rival] = [(); 2].map(|()| place.topic(1).group("g").ok());
    let (held, db) = (next(&holder), place.db());
    db.execute_batch("BEGIN IMMEDIATE; UPDATE ml_heads SET due = due - 12000").unwrap();
    let pull = rival.pull(9, NOW);
    db.execute_batch("COMMIT").unwrap();
    assert_eq!(texts(&pull.ok()), "");
    held.ack().ok();
}

#[test]
fn delayed_messages_outlive_the_store_and_join_the_back_in_the_order_that_they_fall_due() {
    let place = Place::sqlite();
    let store = place.open();
    let topic = store.topic("topic").ok();
    let delayed = |body, hours| Message::new(body).key("k").id(body).delay(hours * HOUR);
    assert_eq!(topic.send(delayed("third", 2)).ok().offset, 0);
    assert!(topic.send(delayed("third", 2)).ok().duplicate);
    let never = Message::new("never").delay(Duration::MAX);
    send_all(&topic, [delayed("first", 1), delayed("second", 1), never, Message::new("now")]);
    assert_eq!(drain(&topic.group("g").ok()), "now");
    assert_eq!(store.status().ok()[0].delayed, 4);
    store.close().ok();

    let topic = place.topic(1);
    let group = topic.group("g").ok();
    place.pass_time(HOUR - PATIENCE * 5);
    assert_eq!(drain(&group), "");
    send(&topic, "early");
    place.pass_time(2 * HOUR);
    assert_eq!(group.backlog().ok(), 4);
    send(&topic, "late");
    assert_eq!(drain(&group), "early first second third late");
}

#[test]
fn a_waiting_pull_gets_a_delayed_message_and_never_early() {
    let topic = Store::in_memory().ok().topic("topic").ok();
    let (group, delay) = (topic.group("g").ok(), Duration::from_millis(30));
    let sent = std::time::Instant::now();
    send_all(&topic, [Message::new("a").delay(delay)]);
    assert_eq!(next(&group).message, Message::new("a"));
    assert!(sent.elapsed() >= delay);
}

#[test]
fn a_message_past_its_time_to_live_is_dropped_unless_it_is_in_flight() {
    let place = Place::sqlite();
    let topic = place.topic(1);
    let brief = |body| Message::new(body).time_to_live(HOUR);
    let lasting = Message::new("lasting").time_to_live(Duration::MAX);
    send_all(
        &topic,
        [brief("held"), brief("stale"), lasting, brief("delayed").delay(90 * HOUR / 60)],
    );
    let [busy, idle, late] = ["busy", "idle", "late"].map(|name| topic.group(name).ok());
    let held = next(&busy);
    assert_eq!(held.message, brief("held"));
    place.pass_time(2 * HOUR);
    assert_eq!(kept(&topic), "lasting delayed");
    assert_eq!((&*drain(&idle), &*dead(&idle)), ("lasting delayed", ""));

    topic.trim().ok();
    assert_eq!(texts(&busy.pull(9, NOW).ok()), "");
    held.ack().ok();
    topic.trim().ok();
    assert_eq!([busy.backlog().ok(), late.backlog().ok()], [2, 2]);
    assert_eq!(drain(&late), "lasting delayed");
}

#[test]
fn a_message_past_the_maximum_age_is_not_delivered_even_before_a_trim() {
    let place = Place::sqlite();
    let topic = topic_keeping(&place, Retention::MaxAge(HOUR));
    let group = topic.group("g").ok();
    send_all(&topic, (0..5000).map(|_| Message::new("stale")));
    place.pass_time(HOUR);
    send(&topic, "fresh");
    assert_eq!(texts(&group.pull(9, NOW).ok()), "fresh");
    assert_eq!(kept(&topic), "fresh");
}

#[test]
fn stamps_from_a_clock_that_ran_ahead_hold_nothing_back() {
    for retention in [Retention::MaxAge(HOUR), Retention::Acknowledged(HOUR)] {
        // One stamp, and more than a trim looks at in one step.
        for count in [1, 5000] {
            let place = Place::sqlite();
            let store = place.open();
            let topic = store.topic_with("topic", TopicOptions::new().retention(retention)).ok();
            send_all(&topic, (0..count).map(|_| Message::new("ahead")));
            place.db().execute("UPDATE ml_messages SET stored_at = stored_at * 2", []).unwrap();
            send(&topic, "old old");
            topic.group("g").ok().purge().ok();
            place.pass_time(HOUR);
            send(&topic, "young");
            topic.trim().ok();
            assert_eq!(store.status().ok()[0].messages, count + 1);
            assert_eq!(topic.group("new").ok().backlog().ok(), count + 1);
        }
    }
}

on_both_stores! {
    retention_runs_while_a_consumer_just_waits,
}

fn retention_runs_while_a_consumer_just_waits(place: &Place) {
    let topic = topic_keeping(place, Retention::Acknowledged(NOW));
    let group = topic.group("g").ok();
    send(&topic, "a");
    drop(topic);
    let (held, _waiting) = (next(&group), group.pull(1, Duration::MAX));
    held.ack().ok();
    let observer = place.open();
    eventually(|| observer.status().ok()[0].messages == 0);
}
