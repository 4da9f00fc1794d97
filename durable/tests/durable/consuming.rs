//! Handlers, and awaiting a store, on a loop.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::StreamExt;
use message_loop::{DefaultPump, LoopOptions, MessageLoop, PostError, Thread, sleep, timeout};

use crate::support::*;

on_both_stores! {
    a_handlers_error_or_panic_leads_to_retries_then_a_dead_letter,
    no_more_than_the_bound_are_in_flight,
    a_loop_that_closes_loses_no_message,
    a_full_loop_still_gets_its_receipts_and_messages,
    consuming_outlasts_a_closed_topic_and_ends_with_the_store,
}

#[track_caller]
pub fn run<T>(main: &MessageLoop, future: impl Future<Output = T>) -> T {
    main.local_runner().block_on(timeout(PATIENCE, future)).unwrap().unwrap()
}

/// Consumes until the handler has been called so many times.
pub async fn consume(
    group: &Group,
    calls: usize,
    max_in_flight: usize,
    handler: impl AsyncFn(&mut Delivery) -> Result<(), HandlerError>,
) {
    let (call, called) = futures_channel::mpsc::unbounded();
    let consuming =
        group.consume_until(called.take(calls).count(), max_in_flight, async |delivery| {
            let _ = call.unbounded_send(());
            handler(delivery).await
        });
    consuming.await.unwrap();
}

fn a_handlers_error_or_panic_leads_to_retries_then_a_dead_letter(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "error panic fine");
    let group = topic.group_with("g", no_back_off().attempts(2)).ok();
    let seen = Rc::new(RefCell::new(Vec::new()));
    let handler = async |delivery: &mut Delivery| {
        seen.borrow_mut().push(text(&delivery.message));
        match &delivery.message.body[..] {
            b"error" => Err("no good".into()),
            b"panic" => panic!("on purpose"),
            _ => Ok(()),
        }
    };
    run(&MessageLoop::new(), consume(&group, 5, 4, handler));
    assert_eq!(seen.borrow().join(" "), "error error panic panic fine");
    let reasons: Vec<_> =
        group.dead_letters(0, 9).ok().into_iter().map(|dead| dead.reason).collect();
    assert_eq!(reasons, ["no good", "panicked: on purpose"]);
    assert_eq!(drain(&group), "");
}

fn no_more_than_the_bound_are_in_flight(place: &Place) {
    let topic = place.topic(8);
    send_all(&topic, (0..24).map(|_| Message::new("a")));
    let group = topic.group("g").ok();
    let (in_flight, most) = (Cell::new(0), Cell::new(0));
    let handler = async |_: &mut Delivery| {
        in_flight.update(|count| count + 1);
        most.update(|most| most.max(in_flight.get()));
        loop {
            sleep(Duration::from_millis(2)).await;
            if most.get() >= 3 {
                in_flight.update(|count| count - 1);
                return Ok(());
            }
        }
    };
    let main = MessageLoop::new();
    run(&main, consume(&group, 24, 3, handler));
    assert_eq!((most.get(), in_flight.get(), &*drain(&group)), (3, 0, ""));
    let nothing = run(&main, group.consume(0, handler));
    assert_eq!(nothing.unwrap_err().kind(), ErrorKind::Invalid);
}

fn a_loop_that_closes_loses_no_message(place: &Place) {
    let topic = place.topic(1);
    send(&topic, "a b");
    let group = topic.group_with("g", no_back_off().lease(10 * PATIENCE)).ok();
    let (worker, member) = (Thread::spawn("worker").unwrap(), group.clone());
    let (begin, begun) = mpsc::channel();
    let started = worker.typed_runner().post_task(move |local| {
        let stuck = member.consume(4, async move |_| {
            begin.send(()).unwrap();
            pending().await
        });
        local.spawn_local(stuck).unwrap();
    });
    started.unwrap();
    begun.recv_timeout(PATIENCE).unwrap();
    worker.stop().unwrap();
    assert_eq!(drain(&group), "a b");
}

fn a_full_loop_still_gets_its_receipts_and_messages(place: &Place) {
    let topic = place.topic(1);
    let group = topic.group("g").ok();
    let main =
        MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().backlog_limit(1 << 16));
    let local = main.local_runner();
    let work = local.spawn_local(async move {
        assert_eq!(topic.send(Message::new("a")).await.unwrap().offset, 1);
        consume(&group, 1, 1, async |_| Ok(())).await;
        drain(&group)
    });
    let refusal = (0..).find_map(|_| local.post_delayed_task(10 * PATIENCE, || {}).err());
    assert_eq!(refusal, Some(PostError::Full));
    assert_eq!(run(&main, work.unwrap()).unwrap(), "");
    assert_eq!(local.post_delayed_task(PATIENCE, || {}), Err(PostError::Full));
}

fn consuming_outlasts_a_closed_topic_and_ends_with_the_store(place: &Place) {
    let store = place.open();
    let topic = store.topic("topic").ok();
    let group = topic.group("g").ok();
    send(&topic, "a");
    topic.set_access(Access::Closed).ok();
    let main = MessageLoop::new();
    let mut consuming = std::pin::pin!(group.consume(1, async |_| Ok(store.close().await?)));
    assert!(run(&main, timeout(Duration::from_millis(200), &mut consuming)).is_err());
    topic.set_access(Access::ReadWrite).ok();
    assert_eq!(run(&main, consuming).unwrap_err().kind(), ErrorKind::Closed);
}
