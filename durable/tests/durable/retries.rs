//! What becomes of a message that fails, and what its handler and the application can say to that.

use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use message_loop::MessageLoop;

use crate::consuming::{consume, run};
use crate::support::*;

on_both_stores! {
    by_default_an_outage_makes_no_dead_letter_and_retry_now_ends_the_wait,
    by_default_a_few_panics_make_a_dead_letter,
    a_handler_can_give_up_at_once_or_retry_without_counting,
    a_handler_that_passes_its_time_limit_fails,
    messages_that_were_in_flight_in_a_crash_come_back_one_at_a_time,
    a_message_that_nobody_saw_keeps_its_attempts,
    retry_now_reaches_a_member_in_another_process,
}

fn by_default_an_outage_makes_no_dead_letter_and_retry_now_ends_the_wait(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a b");
    let group = topic.group("g").ok();
    for attempt in 1..=40 {
        let delivery = next(&group);
        assert_eq!((delivery.offset, delivery.attempt()), (1, attempt));
        // It must not take away a message that is in flight.
        group.retry_now().ok();
        delivery.fail("offline").ok();
        assert!(attempt < 8 || group.pull(1, NOW).ok().is_empty());
        group.retry_now().ok();
    }
    assert_eq!((&*drain(&group), &*dead(&group)), ("a b", ""));
}

fn retry_now_reaches_a_member_in_another_process(place: &Place) {
    send(&place.topic(1), "a");
    let options = GroupOptions::new().lease(10 * SHORT_LEASE).back_off(HOUR, HOUR);
    let [worker, operator] = [(); 2].map(|()| place.topic(1).group_with("g", options).ok());
    next(&worker).fail("offline").ok();
    operator.retry_now().ok();
    assert_eq!(next(&worker).attempt(), 2);
}

#[test]
fn by_default_a_message_becomes_a_dead_letter_after_a_week() {
    let place = Place::sqlite();
    let topic = place.topic(1);
    send(&topic, "a");
    let group = topic.group_with("g", GroupOptions::new().back_off(4 * HOUR, 4 * HOUR)).ok();
    for _ in 0..7 * 24 / 4 {
        next(&group).fail("offline").ok();
        assert!(group.pull(1, NOW).ok().is_empty());
        place.pass_time(4 * HOUR + Duration::from_secs(1));
    }
    assert_eq!(dead(&group), "");
    next(&group).fail("offline").ok();
    assert_eq!(dead(&group), "a");
}

fn by_default_a_few_panics_make_a_dead_letter(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a");
    let group = topic.group_with("g", no_back_off()).ok();
    run(&MessageLoop::new(), consume(&group, 5, 1, async |_| panic!("on purpose")));
    assert_eq!(dead(&group), "a");
}

fn a_handler_can_give_up_at_once_or_retry_without_counting(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "garbled throttled");
    let group = topic.group_with("g", GroupOptions::new().attempts(2)).ok();
    let attempts = RefCell::new(Vec::new());
    let handler = async |delivery: &mut Delivery| {
        attempts.borrow_mut().push(delivery.attempt());
        Err(match (&delivery.message.body[..], attempts.borrow().len()) {
            (b"garbled", _) => Verdict::DeadLetter("it is garbled".to_owned()).into(),
            (_, ..5) => Verdict::RetryAfter(NOW).into(),
            _ => Verdict::RetryAfter(Duration::MAX).into(),
        })
    };
    run(&MessageLoop::new(), consume(&group, 5, 1, handler));
    assert_eq!(attempts.into_inner(), [1; 5]);
    let [letter] = &group.dead_letters(0, 9).ok()[..] else { panic!() };
    assert_eq!((&*text(&letter.message), &*letter.reason), ("garbled", "it is garbled"));
    assert!(group.pull(1, NOW).ok().is_empty());
    group.retry_now().ok();
    assert_eq!(drain(&group), "throttled");
}

fn a_handler_that_passes_its_time_limit_fails(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "stuck quick");
    let group =
        topic.group_with("g", no_back_off().attempts(2).time_limit(Duration::from_millis(1))).ok();
    let handler = async |delivery: &mut Delivery| {
        if delivery.message.body == b"stuck" { pending().await } else { Ok(()) }
    };
    run(&MessageLoop::new(), consume(&group, 3, 1, handler));
    assert_eq!((&*dead(&group), group.backlog().ok()), ("stuck", 0));
    assert_eq!(group.dead_letters(0, 1).ok()[0].reason, "the handler took more than 1ms");
}

fn messages_that_were_in_flight_in_a_crash_come_back_one_at_a_time(place: &Place) {
    send(&place.topic(3), "a b c");
    let options = no_back_off().lease(5 * SHORT_LEASE).attempts(1);
    let store = place.open();
    let doomed = store.topic("topic").ok().group_with("g", options).ok();
    let held = [(); 3].map(|()| next(&doomed));
    store.close().ok();
    drop(held);

    let topic = place.topic(3);
    let [group, sibling] = [(); 2].map(|()| topic.group_with("g", options).ok());
    let mut seen = Vec::new();
    for _ in 0..3 {
        let mut deliveries = group.pull(3, PATIENCE).ok();
        assert!(group.pull(3, NOW).ok().is_empty() && sibling.pull(3, NOW).ok().is_empty());
        seen.push(texts(&deliveries));
        deliveries.remove(0).ack().ok();
    }
    seen.sort();
    assert_eq!((seen.join("|"), dead(&group)), ("a|b|c".to_owned(), String::new()));
}

fn a_message_that_nobody_saw_keeps_its_attempts(place: &Place) {
    let store = place.open();
    let topic = store.topic("topic").ok();
    send(&topic, "a");
    let group = topic.group_with("g", no_back_off().attempts(1)).ok();
    let await_in_flight =
        |count| eventually(|| store.status().ok()[0].groups[0].in_flight == count);
    for _ in 0..3 {
        let abandoned = group.pull(1, PATIENCE);
        await_in_flight(1);
        drop(abandoned);
        await_in_flight(0);
    }
    assert_eq!(next(&group).attempt(), 1);
}
