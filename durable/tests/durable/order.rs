//! A group's choice of order, on SQLite.

use crate::support::*;

fn group_of(order: Order, bodies: &str) -> (Topic, Group) {
    let topic = Store::in_memory().ok().topic("topic").ok();
    let keyed = |body: &str| match body.split_once('/') {
        Some((key, _)) => Message::new(body).key(key),
        None => Message::new(body),
    };
    send_all(&topic, bodies.split(' ').map(keyed));
    let group = topic.group_with("g", GroupOptions::new().order(order).back_off(HOUR, HOUR)).ok();
    (topic, group)
}

#[test]
fn the_order_decides_what_is_in_flight_together_and_what_a_failure_holds_up() {
    for (order, together, after_a_failure) in [
        (Order::PerQueue, "a/1", ""),
        (Order::PerKey, "a/1 b/1 x y", "b/2"),
        (Order::Unordered, "a/1 a/2 b/1 x y b/2", ""),
    ] {
        let (_, group) = group_of(order, "a/1 a/2 b/1 x y b/2");
        let mut deliveries = group.pull(9, NOW).ok();
        assert_eq!(texts(&deliveries), together);
        deliveries.remove(0).fail("no").ok();
        deliveries.into_iter().for_each(|delivery| delivery.ack().ok());
        assert_eq!(texts(&group.pull(9, NOW).ok()), after_a_failure, "{order:?}");
    }
}

#[test]
fn another_key_passes_a_long_backlog_of_one_that_is_stuck() {
    let (_, group) = group_of(Order::PerKey, &("a/1 ".repeat(10_000) + "b/1"));
    next(&group).fail("no").ok();
    assert_eq!(texts(&group.pull(9, NOW).ok()), "b/1");
}

#[test]
fn a_group_keeps_the_order_that_it_was_made_with() {
    let (topic, _) = group_of(Order::Unordered, "a b");
    assert_eq!(texts(&topic.group("g").ok().pull(9, NOW).ok()), "a b");
    let other = topic.group_with("g", GroupOptions::new().order(Order::PerKey));
    assert_eq!(other.refused(), ErrorKind::Invalid);
}
