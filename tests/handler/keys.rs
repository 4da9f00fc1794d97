//! A keyed message never gets ahead of what was posted before its send, and is never starved.

use std::sync::mpsc;

use message_loop::Thread;

use crate::common::*;
use crate::logging;

#[test]
fn a_redraw_that_is_requested_after_each_key_comes_once_after_them_all() {
    on_each_pump(|t| {
        let handler = logging(t);
        for key in ["h", "e", "l", "l", "o"] {
            handler.send(key).unwrap();
            handler.message("redraw").key(0).send().unwrap();
        }
        t.settle();
        t.log.expect(&["h", "e", "l", "l", "o", "redraw"]);
    });
}

#[test]
fn requests_that_always_come_before_the_last_ones_turn_still_get_deliveries() {
    on_each_pump(|t| {
        let (log, mut sent) = (t.log, 0);
        // Each `None` queues the next one and then a request, so a `None` is always first in line.
        let handler = t.local.handler(move |request: Option<u32>, handler| match request {
            Some(number) => log.push(number),
            None if sent < 100 => {
                sent += 1;
                handler.send(None).unwrap();
                handler.message(Some(sent)).key(0).send().unwrap();
            }
            None => {}
        });
        handler.send(None).unwrap();
        t.settle();
        let deliveries = t.log.take();
        assert!(deliveries.len() >= 30, "100 requests gave only {deliveries:?}");
        assert_eq!(deliveries.last().unwrap(), "100");
    });
}

#[test]
fn a_flood_of_requests_from_another_thread_gets_deliveries_each_after_its_input() {
    let (worker, (log, deliveries)) = (Thread::spawn("worker").unwrap(), mpsc::channel());
    let mut last_input = 0;
    let callback = move |(is_input, number): (bool, u64), _: &_| match is_input {
        true => last_input = number,
        false => log.send((number, last_input)).unwrap(),
    };
    let runner = worker.typed_runner();
    let handler = runner.task(|local| local.handler(callback)).call().unwrap().wait().unwrap();
    let (mut delivered, start) = (0, std::time::Instant::now());
    for number in 1.. {
        handler.send((true, number)).unwrap();
        handler.message((false, number)).key(0).send().unwrap();
        for (request, last_input) in deliveries.try_iter() {
            assert!(request <= last_input, "request {request} came after input {last_input}");
            delivered += 1;
        }
        if delivered >= 5 {
            break;
        }
        assert!(start.elapsed() < PATIENCE, "{number} requests gave {delivered} deliveries");
    }
    worker.stop_now().unwrap();
}
