//! Observers in great numbers, and observers that panic.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use message_loop::RunLoop;
use message_loop_win32::{MSG, MessageObserver, MessageSubscription};

use crate::support::*;

/// Nothing outside the pump can count its steps. So there are enough observers that a step for each
/// pair of them would take far longer than the timeout.
#[test]
fn very_many_observers_unsubscribe_and_give_their_memory_back() {
    struct Silent;

    impl MessageObserver for Silent {}

    let (main, start, mut newest) = (new_loop(), Instant::now(), None);
    let heap = allocation_counter::measure(|| {
        let mut all: Vec<_> = (0..200_000).map(|_| main.pump().observe_messages(Silent)).collect();
        newest = all.pop();
        for subscription in all {
            drop(subscription);
            assert!(start.elapsed() < Duration::from_secs(60));
        }
    });
    assert!(heap.bytes_current < 1024, "{} bytes were kept", heap.bytes_current);
}

/// Unsubscribes and panics at its first message, and panics again as it is dropped.
#[derive(Default)]
struct Panics(Rc<Cell<Option<MessageSubscription>>>);

impl MessageObserver for Panics {
    fn after_dispatch(&self, _: &MSG) {
        drop(self.0.take());
        panic!("in an observer");
    }
}

impl Drop for Panics {
    fn drop(&mut self) {
        note("dropped");
        panic!("in a destructor");
    }
}

#[test]
fn an_observer_that_has_unsubscribed_and_its_destructor_may_both_panic() {
    let (main, subscription) = (new_loop(), Rc::new(Cell::new(None)));
    subscription.set(Some(main.pump().observe_messages(Panics(Rc::clone(&subscription)))));
    post_message(|| {});
    let panic = catch_unwind(|| RunLoop::new().run_until_idle().unwrap()).unwrap_err();
    assert_eq!((panic.downcast_ref(), log()), (Some(&"in an observer"), vec!["dropped"]));
}

#[test]
fn every_observers_destructor_may_panic_as_the_loop_is_destroyed() {
    let main = new_loop();
    (0..2).for_each(|_| main.pump().observe_messages(Panics::default()).detach());
    let panic = catch_unwind(AssertUnwindSafe(|| drop(main))).unwrap_err();
    assert_eq!((panic.downcast_ref(), log()), (Some(&"in a destructor"), vec!["dropped"; 2]));
}
