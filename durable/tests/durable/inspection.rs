//! Listing, purging and deleting topics and groups.

use crate::support::*;

on_both_stores! {
    the_status_shows_every_topic_and_group,
    a_mistyped_group_can_be_deleted_by_name,
    a_purge_empties_one_group_or_the_whole_topic,
    a_deleted_topic_is_gone_with_all_that_it_had,
    an_old_handle_cannot_send_to_a_topic_that_was_made_anew_with_fewer_queues,
}

fn the_status_shows_every_topic_and_group(place: &Place) {
    let store = place.open();
    assert_eq!(store.status().ok(), []);
    store.topic("An empty_one.é").ok().set_access(Access::Closed).ok();
    let topic = place.topic(2);
    send_all(&topic, ["a", "b", "c"].map(|body| Message::new(body).key("k")));
    drain(&topic.group("Done-1").ok());
    let group = topic.group("busy").ok();
    next(&group).dead_letter("it is garbled").ok();
    let _held = next(&group);

    let [empty, status] = &store.status().ok()[..] else { panic!() };
    assert_eq!(
        (&*empty.name, empty.access, empty.groups.len()),
        ("An empty_one.é", Access::Closed, 0)
    );
    assert_eq!((&*status.name, status.queues, status.messages), ("topic", 2, 3));
    let [done, busy] = &status.groups[..] else { panic!() };
    let counts = |group: &GroupStatus| [group.backlog, group.in_flight, group.dead_letters];
    assert_eq!(
        (&*done.name, counts(done), done.oldest_age, &done.last_error),
        ("Done-1", [0; 3], None, &None)
    );
    assert_eq!((counts(busy), busy.last_error.as_deref()), ([2, 1, 1], Some("it is garbled")));
    assert!(busy.oldest_age.unwrap() < 10 * PATIENCE);
    if !place.is_nats() {
        place.pass_time(HOUR);
        assert!(store.status().ok()[1].groups[1].oldest_age.unwrap() >= HOUR);
    }
}

fn a_mistyped_group_can_be_deleted_by_name(place: &Place) {
    let options = TopicOptions::new().queues(2).retention(Retention::Acknowledged(NOW));
    let topic = place.open().topic_with("topic", options).ok();
    topic.group("uplaoder").ok();
    send(&topic, "a");
    drain(&topic.group("uploader").ok());
    topic.trim().ok();
    assert_eq!(kept(&topic), "a");
    topic.delete_group("uplaoder").ok();
    assert_eq!(topic.delete_group("uplaoder").refused(), ErrorKind::NotFound);
    topic.trim().ok();
    assert_eq!(kept(&topic), "");
}

fn a_purge_empties_one_group_or_the_whole_topic(place: &Place) {
    let topic = place.topic(1);
    let options = GroupOptions::new().back_off(HOUR, HOUR);
    let [one, two] = ["one", "two"].map(|name| topic.group_with(name, options).ok());
    send(&topic, "dead stuck a");
    for group in [&one, &two] {
        next(group).dead_letter("no").ok();
        next(group).fail("no").ok();
    }
    one.purge().ok();
    assert_eq!([one.backlog().ok(), two.backlog().ok()], [0, 2]);
    send(&topic, "b c");
    let held = next(&one);
    assert_eq!(text(&held.message), "b");

    topic.purge().ok();
    let settled = held.ack().wait().map_err(|error| error.kind());
    assert_eq!(settled, if place.is_nats() { Err(ErrorKind::LeaseLost) } else { Ok(()) });
    assert_eq!(topic.send(Message::new("d")).ok().offset, 6);
    assert_eq!((&*drain(&one), &*dead(&one)), ("d", "dead"));
    assert_eq!(drain(&two), "d");
}

fn a_deleted_topic_is_gone_with_all_that_it_had(place: &Place) {
    let (store, topic) = (place.open(), place.topic(1));
    send_all(&topic, (0..5000).map(|n| Message::new("old").id(n.to_string())));
    let group = topic.group("g").ok();
    next(&group).dead_letter("no").ok();
    store.delete_topic("topic").ok();
    assert_eq!(store.delete_topic("topic").refused(), ErrorKind::NotFound);
    assert_eq!(store.status().ok(), []);

    let other = store.topic("other").ok();
    assert!(topic.send(Message::new("stray")).wait().is_err());
    assert_eq!(group.pull(1, PATIENCE).refused(), ErrorKind::NotFound);
    assert_eq!(kept(&other), "");
    let again = place.topic(3);
    assert_eq!(again.send(Message::new("new").id("1")).ok().offset, 1);
    let group = again.group("g").ok();
    assert_eq!((&*drain(&group), &*dead(&group)), ("new", ""));
}

fn an_old_handle_cannot_send_to_a_topic_that_was_made_anew_with_fewer_queues(place: &Place) {
    let old = place.topic(8);
    place.open().delete_topic("topic").ok();
    place.topic(1);
    // On NATS this stands in for the handle's own next look at the stream.
    drop(old.trim().wait());
    assert_eq!(old.send(Message::new("stray")).refused(), ErrorKind::NotFound);
}
