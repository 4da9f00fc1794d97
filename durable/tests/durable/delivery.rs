//! Groups, pulling, retries and dead letters.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

on_both_stores! {
    each_group_sees_every_message_and_resumes_where_it_was,
    members_share_the_queues_and_take_no_more_than_they_ask_for,
    a_waiting_pull_gets_a_later_message_or_ends_with_the_store,
    order_holds_for_each_key_through_retries_among_members,
    a_queue_that_backs_off_does_not_hold_up_the_others,
    failures_back_off_and_end_as_a_dead_letter,
    a_dead_letter_is_replayed_to_its_own_group_or_discarded,
    a_dropped_delivery_or_an_abandoned_pull_loses_nothing,
    a_live_member_keeps_its_message_beyond_the_lease,
    a_message_that_keeps_killing_its_consumer_becomes_a_dead_letter,
    at_most_once_never_repeats_a_message,
    a_deleted_group_is_gone_for_all_its_members,
}

fn each_group_sees_every_message_and_resumes_where_it_was(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a b c");
    let one = topic.group("one").ok();
    assert_eq!(one.backlog().ok(), 3);
    next(&one).ack().ok();
    assert_eq!(drain(&topic.group("two").ok()), "a b c");
    assert_eq!(drain(&place.topic(1).group("one").ok()), "b c");
}

fn members_share_the_queues_and_take_no_more_than_they_ask_for(place: &Place) {
    send(&place.topic(4), "a b c d e f g h");
    let members = [(); 2].map(|()| place.topic(4).group("g").ok());
    let held: Vec<_> = members.iter().cycle().take(4).map(next).collect();
    let mut seen: Vec<_> = held.iter().map(|held| (text(&held.message), held.attempt())).collect();
    seen.sort();
    assert_eq!(seen, ["a", "b", "c", "d"].map(|body| (body.to_owned(), 1)));
    assert!(members[0].pull(9, NOW).ok().is_empty());
    assert_eq!(members[1].backlog().ok(), 8);
    assert_eq!(members[1].pull(0, NOW).refused(), ErrorKind::Invalid);
}

fn a_waiting_pull_gets_a_later_message_or_ends_with_the_store(place: &Place) {
    let store = place.open();
    let topic = store.topic("topic").ok();
    let group = topic.group("g").ok();
    let (started, wait) = (Instant::now(), Duration::from_millis(50));
    assert!(group.pull(1, wait).ok().is_empty());
    assert!(started.elapsed() >= wait);

    for sender in [topic, place.topic(1)] {
        let waiting = group.pull(1, PATIENCE);
        send(&sender, "a");
        waiting.ok().pop().unwrap().ack().ok();
    }
    let waiting = group.pull(1, Duration::MAX);
    store.close().ok();
    assert_eq!(waiting.refused(), ErrorKind::Closed);
}

fn order_holds_for_each_key_through_retries_among_members(place: &Place) {
    const KEYS: u32 = 12;
    const EACH: u32 = 20;
    let numbered = |n| Message::new(format!("{}", n / KEYS)).key(format!("{}", n % KEYS));
    send_all(&place.topic(5), (0..KEYS * EACH).map(numbered));
    let finished = Mutex::new(HashMap::<String, u32>::new());
    let work = |seed| {
        let group = place.topic(5).group_with("g", no_back_off()).ok();
        let mut random = fastrand::Rng::with_seed(seed);
        while group.backlog().ok() > 0 {
            for delivery in group.pull(2, Duration::from_millis(20)).ok() {
                let mut finished = finished.lock().unwrap();
                let count = finished.entry(delivery.message.key.clone().unwrap()).or_default();
                let number: u32 = text(&delivery.message).parse().unwrap();
                // Debian's server, rarely, repeats a message that it has retried.
                let is_repeat = place.is_nats() && number + 1 == *count;
                assert!(number == *count || is_repeat, "{number} came in place of {count}");
                if random.u8(..4) == 0 {
                    delivery.fail("by chance").ok();
                } else {
                    *count = number + 1;
                    delivery.ack().ok();
                }
            }
        }
    };
    thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    let counts: Vec<_> = finished.into_inner().unwrap().into_values().collect();
    assert_eq!(counts, [EACH; KEYS as usize]);
}

fn a_queue_that_backs_off_does_not_hold_up_the_others(place: &Place) {
    let topic = place.topic(2);
    send(&topic, "a b c d e f");
    let group =
        topic.group_with("g", GroupOptions::new().back_off(Duration::MAX, Duration::MAX)).ok();
    let stuck = next(&group);
    let stuck_queue = stuck.queue;
    stuck.fail("for good").ok();
    for _ in 0..3 {
        let delivery = next(&group);
        assert_ne!(delivery.queue, stuck_queue);
        delivery.ack().ok();
    }
    assert!(group.pull(9, NOW).ok().is_empty());
}

fn failures_back_off_and_end_as_a_dead_letter(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "poison fine");
    let first = Duration::from_millis(40);
    let group =
        topic.group_with("g", GroupOptions::new().attempts(3).back_off(first, PATIENCE)).ok();
    let mut earliest = Instant::now();
    for attempt in 1..=3 {
        let delivery = next(&group);
        assert!(Instant::now() >= earliest);
        assert_eq!((delivery.offset, delivery.attempt()), (1, attempt));
        earliest = Instant::now() + first * attempt;
        delivery.fail(format_args!("failure {attempt}")).ok();
    }
    assert_eq!(drain(&group), "fine");
    let [letter] = &group.dead_letters(0, 9).ok()[..] else { panic!() };
    assert_eq!(
        (&*text(&letter.message), letter.offset, &*letter.reason),
        ("poison", 1, "failure 3")
    );
}

fn a_dead_letter_is_replayed_to_its_own_group_or_discarded(place: &Place) {
    let topic = place.topic(1);
    send_all(&topic, ["a", "b"].map(|body| Message::new(body).id(body)));
    let (group, other) =
        (topic.group_with("g", no_back_off().attempts(1)).ok(), topic.group("h").ok());
    (0..2).for_each(|_| next(&group).fail("no").ok());
    let [a, b] = &group.dead_letters(0, 9).ok()[..] else { panic!() };
    assert_eq!(group.dead_letters(a.number + 1, 9).ok(), std::slice::from_ref(b));
    assert_eq!(other.dead_letters(0, 9).ok(), []);
    assert_eq!(other.replay_dead_letter(a.number).refused(), ErrorKind::NotFound);

    group.replay_dead_letter(a.number).ok();
    assert_eq!(group.replay_dead_letter(a.number).refused(), ErrorKind::NotFound);
    group.discard_dead_letter(b.number).ok();
    assert_eq!(group.dead_letters(0, 9).ok(), []);
    let again = next(&group);
    assert_eq!((&again.message, again.attempt()), (&a.message, 1));
    again.fail("still no").ok();
    assert_eq!(group.dead_letters(0, 9).ok()[0].reason, "still no");
    assert_eq!((drain(&other), kept(&topic)), ("a b".into(), "a b".into()));
}

fn a_dropped_delivery_or_an_abandoned_pull_loses_nothing(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a b");
    let group = topic.group_with("g", no_back_off().lease(10 * PATIENCE)).ok();
    drop(next(&group));
    assert_eq!(next(&group).attempt(), 2);
    let abandoned = group.pull(1, PATIENCE);
    group.backlog().ok();
    drop(abandoned);
    assert_eq!(drain(&group), "a b");
}

fn a_live_member_keeps_its_message_beyond_the_lease(place: &Place) {
    send(&place.topic(1), "slow");
    let lease = Duration::from_secs(2);
    let [holder, rival] =
        [(); 2].map(|()| place.topic(1).group_with("g", GroupOptions::new().lease(lease)).ok());
    let delivery = next(&holder);
    assert!(rival.pull(1, 2 * lease).ok().is_empty());
    delivery.ack().ok();
}

fn a_message_that_keeps_killing_its_consumer_becomes_a_dead_letter(place: &Place) {
    send(&place.topic(1), "deadly fine");
    let options = no_back_off().lease(SHORT_LEASE).attempts(2);
    for attempt in 1..=2 {
        let store = place.open();
        let delivery = next(&store.topic("topic").ok().group_with("g", options).ok());
        assert_eq!((delivery.offset, delivery.attempt()), (1, attempt));
        store.close().ok();
        // Asking at the very moment when the lease ends can make Debian's server count twice.
        thread::sleep(3 * SHORT_LEASE);
    }
    let group = place.topic(1).group_with("g", options).ok();
    assert_eq!(text(&next(&group).message), "fine");
    assert!(group.dead_letters(0, 9).ok()[0].reason.contains("lease ran out"));
}

fn at_most_once_never_repeats_a_message(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a b c d");
    let group = topic.group_with("g", no_back_off().at_most_once()).ok();
    next(&group).fail("lost").ok();
    drop(next(&group));
    let mut delivery = next(&group);
    delivery.write_with_ack(|_| Ok(()));
    assert_eq!(delivery.ack().refused(), ErrorKind::Unsupported);
    assert_eq!(drain(&group), "d");
}

fn a_deleted_group_is_gone_for_all_its_members(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a");
    for _ in 0..2 {
        let [group, other] =
            [(); 2].map(|()| topic.group_with("g", no_back_off().attempts(1)).ok());
        next(&group).fail("no").ok();
        assert_eq!(group.dead_letters(0, 9).ok().len(), 1);
        group.delete().ok();
        assert_eq!(other.pull(1, NOW).refused(), ErrorKind::NotFound);
    }
}
