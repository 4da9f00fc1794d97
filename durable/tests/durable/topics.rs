//! Sending, reading back, retention and access.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use crate::support::*;

on_both_stores! {
    messages_outlive_the_store_and_need_no_consumer,
    a_key_picks_the_queue_and_the_rest_are_dealt_out,
    the_number_of_queues_is_fixed_when_the_topic_is_made,
    acknowledged_messages_can_be_replayed_from_any_offset,
    retention_waits_for_every_group,
    retention_applies_by_itself_and_can_be_changed,
    a_maximum_age_drops_even_what_is_unacknowledged,
    an_id_removes_duplicates_even_after_the_first_is_gone,
    an_id_is_forgotten_after_the_window,
    access_governs_sending_and_receiving,
    names_and_fields_are_data,
    the_largest_message_goes_everywhere_and_a_larger_is_refused,
}

fn messages_outlive_the_store_and_need_no_consumer(place: &Place) {
    let store = place.open();
    let topic = store.topic("topic").ok();
    let message = Message::new([0, 255, b'\n']).key("k").label("l").id("i");
    let accepted = topic.send(message.clone());
    store.close().ok();
    assert_eq!(accepted.ok().offset, 1);
    assert_eq!(topic.send(Message::new("late")).refused(), ErrorKind::Closed);

    let delivery = next(&place.topic(1).group("g").ok());
    assert_eq!((&delivery.message, delivery.offset, delivery.attempt()), (&message, 1, 1));
    assert!(delivery.stored_at > SystemTime::now() - 10 * PATIENCE);
}

fn a_key_picks_the_queue_and_the_rest_are_dealt_out(place: &Place) {
    let topic = place.topic(4);
    send(&topic, "a b c d");
    send_all(&topic, (0..40).map(|n| Message::new("").key(format!("key {}", n % 20))));
    let queues: Vec<_> = topic.read(0, 100).ok().iter().map(|record| record.queue).collect();
    assert_eq!(queues[..4].iter().collect::<HashSet<_>>().len(), 4);
    assert_eq!(queues[4..24], queues[24..]);
    assert_eq!(queues[4..].iter().collect::<HashSet<_>>().len(), 4);
}

fn the_number_of_queues_is_fixed_when_the_topic_is_made(place: &Place) {
    let store = place.open();
    store.topic_with("t", TopicOptions::new().queues(3)).ok();
    assert_eq!(store.topic("t").ok().queues(), 3);
    assert_eq!(store.topic_with("t", TopicOptions::new().queues(4)).refused(), ErrorKind::Invalid);
    assert_eq!(store.topic_with("u", TopicOptions::new().queues(0)).refused(), ErrorKind::Invalid);
}

fn acknowledged_messages_can_be_replayed_from_any_offset(place: &Place) {
    let topic = place.topic(1);
    assert_eq!(kept(&topic), "");
    send(&topic, "a b c d");
    assert_eq!(drain(&topic.group("first").ok()), "a b c d");
    topic.trim().ok();

    let offsets: Vec<_> = topic.read(2, 2).ok().iter().map(|record| record.offset).collect();
    assert_eq!(offsets, [2, 3]);
    assert_eq!(topic.read(u64::MAX, 1).ok(), []);
    assert_eq!(drain(&topic.group_with("again", GroupOptions::new().start_at(3)).ok()), "c d");
    let newcomer = topic.group_with("new", GroupOptions::new().start_at(u64::MAX)).ok();
    send(&topic, "e");
    assert_eq!(drain(&newcomer), "e");
}

fn topic_keeping(place: &Place, queues: u32, retention: Retention) -> Topic {
    place.open().topic_with("topic", TopicOptions::new().queues(queues).retention(retention)).ok()
}

fn retention_waits_for_every_group(place: &Place) {
    let topic = topic_keeping(place, 3, Retention::Acknowledged(NOW));
    send_all(&topic, ["a", "b", "c"].map(|body| Message::new(body).key("k")));
    topic.trim().ok();
    assert_eq!(kept(&topic), "a b c");

    let (fast, slow) = (topic.group("fast").ok(), topic.group("slow").ok());
    drain(&fast);
    next(&slow).ack().ok();
    let _in_flight = next(&slow);
    eventually(|| {
        topic.trim().ok();
        kept(&topic) != "a b c"
    });
    assert_eq!(kept(&topic), "b c");

    slow.delete().ok();
    topic.trim().ok();
    assert_eq!(kept(&topic), "");
    assert_eq!(topic.send(Message::new("d")).ok().offset, 4);
    assert_eq!(drain(&topic.group("late").ok()), "d");
}

fn retention_applies_by_itself_and_can_be_changed(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "old");
    drain(&topic.group("g").ok());
    let topic = topic_keeping(place, 1, Retention::Acknowledged(NOW));
    send(&topic, "new");
    eventually(|| kept(&topic) == "new");
}

fn a_maximum_age_drops_even_what_is_unacknowledged(place: &Place) {
    let topic = place.topic(1);
    let group = topic.group("g").ok();
    send(&topic, "a b c");
    next(&group).ack().ok();
    let topic = topic_keeping(place, 1, Retention::MaxAge(Duration::from_millis(100)));
    eventually(|| {
        topic.trim().ok();
        place.open().status().ok()[0].messages == 0
    });
    send(&topic_keeping(place, 1, Retention::MaxAge(Duration::MAX)), "d");
    assert_eq!(drain(&group), "d");
}

fn an_id_removes_duplicates_even_after_the_first_is_gone(place: &Place) {
    let topic = topic_keeping(place, 1, Retention::Acknowledged(NOW));
    let sends = ["a", "b"].map(|body| topic.send(Message::new(body).id("same")));
    assert_eq!(
        sends.map(|send| send.ok()).map(|r| (r.offset, r.duplicate)),
        [(1, false), (1, true)]
    );
    assert_eq!(drain(&topic.group("g").ok()), "a");
    eventually(|| {
        topic.trim().ok();
        kept(&topic).is_empty()
    });
    assert!(topic.send(Message::new("c").id("same")).ok().duplicate);
    assert_eq!(topic.send(Message::new("d").id("")).refused(), ErrorKind::Invalid);
}

fn an_id_is_forgotten_after_the_window(place: &Place) {
    let options = TopicOptions::new().duplicate_window(Duration::from_millis(100));
    let topic = place.open().topic_with("topic", options).ok();
    send_all(&topic, [Message::new("a").id("same")]);
    eventually(|| !topic.send(Message::new("b").id("same")).ok().duplicate);
    assert_eq!(kept(&topic), "a b");
}

fn access_governs_sending_and_receiving(place: &Place) {
    let (topic, elsewhere) = (place.topic(1), place.topic(1));
    let group = topic.group("g").ok();
    let allowed = |result: Result<(), Error>| match result {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::Denied => false,
        Err(error) => panic!("{error}"),
    };
    for (access, can_send, can_receive) in [
        (Access::ReadOnly, false, true),
        (Access::WriteOnly, true, false),
        (Access::Closed, false, false),
        (Access::ReadWrite, true, true),
    ] {
        topic.set_access(access).ok();
        for body in ["", "x", "longer"] {
            assert_eq!(allowed(elsewhere.send(Message::new(body)).wait().map(drop)), can_send);
        }
        assert_eq!(allowed(group.pull(1, NOW).wait().map(drop)), can_receive);
        eventually(|| allowed(elsewhere.read(0, 1).wait().map(drop)) == can_receive);
        assert_eq!(place.topic(1).access().ok(), access);
    }
}

fn names_and_fields_are_data(place: &Place) {
    let store = place.open();
    let longest = "É".repeat(32);
    let names = [
        "a",
        "A",
        "a.b",
        "a_2eb",
        "*",
        ">",
        "dead-a",
        "a b\r\nPUB x 0\r\n",
        "'; DROP TABLE ml_topics; --",
        "%s",
        "../a",
        "\0",
        &longest,
    ];
    let message = |name| Message::new(name).key(name).label(name).id(name);
    for name in names {
        send_all(&store.topic(name).ok(), [message(name)]);
    }
    for name in names {
        let group = store.topic(name).ok().group_with(name, no_back_off().attempts(1)).ok();
        next(&group).fail(name).ok();
        let [letter] = &group.dead_letters(0, 9).ok()[..] else { panic!("{name:?}") };
        assert_eq!((&letter.message, &*letter.reason), (&message(name), name));
        assert_eq!(drain(&group), "");
    }
    let (topic, blank) = (store.topic("blank").ok(), Message::new("").key("").label(""));
    send_all(&topic, [blank.clone()]);
    assert_eq!(topic.read(0, 1).ok()[0].message, blank);
    assert_eq!(next(&topic.group("g").ok()).message, blank);
    assert_eq!(store.topic("").refused(), ErrorKind::Invalid);
    assert_eq!(topic.group(&format!("{longest}x")).refused(), ErrorKind::Invalid);
}

fn the_largest_message_goes_everywhere_and_a_larger_is_refused(place: &Place) {
    let topic = place.topic(1);
    let long = "%".repeat(Message::MAX_TEXT);
    let largest = Message::new(vec![7; Message::MAX_BODY]).key(&long).label(&long).id(&long);
    send_all(&topic, [largest.clone()]);
    assert!(topic.read(0, 1).ok()[0].message == largest);
    let group = topic.group_with("g", no_back_off().attempts(1)).ok();
    next(&group).fail("é".repeat(100_000)).ok();
    group.replay_dead_letter(group.dead_letters(0, 1).ok()[0].number).ok();
    assert!(next(&group).message == largest);

    let error = topic.send(Message::new(vec![7; Message::MAX_BODY + 1])).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_eq!(error.to_string(), "the message's body has 1000001 bytes, and the limit is 1000000");
    assert_eq!(topic.send(Message::new("").label(long + "x")).refused(), ErrorKind::TooLarge);
}
