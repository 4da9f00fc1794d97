use std::io::Read;
use std::rc::Rc;

use message_loop::RunLoop;
use message_loop_io::Interest::{Read as READ, Write as WRITE};

use crate::support::*;

#[test]
fn a_callback_is_not_re_entered_and_its_ready_source_lets_the_inner_run_sleep() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let (count, local) = (calls.clone(), main.local_runner());
    let _watch = main.pump().watch(ours, READ, move |_, _| {
        if count.add() == 1 {
            RunLoop::new().run_until_idle().unwrap();
            let (sleeps, counted) = shared(0);
            let _hooks = local.around_sleep(move || *counted.borrow_mut() += 1, drop);
            run_a_while();
            assert!(*sleeps.borrow() < 20, "{sleeps:?} sleeps");
            assert_eq!(count.get(), 1);
        }
    });
    run_to(&calls, 2);
}

#[test]
fn an_inner_run_serves_the_events_that_the_outer_one_fetched() {
    let (main, calls) = (io_loop(), Count::default());
    let _watches = [(); 2].map(|()| {
        let ((ours, peer), count) = (pair_holding(b"x"), calls.clone());
        let watch = main.pump().watch_once(ours, READ, move |_, _| {
            if count.add() == 1 {
                RunLoop::new().run_until_idle().unwrap();
                assert_eq!(count.get(), 2);
            }
        });
        (watch.unwrap(), peer)
    });
    run_to(&calls, 2);
}

#[test]
fn a_writer_goes_on_inside_the_run_of_the_reader_of_its_source() {
    let (main, (ours, _peer)) = (io_loop(), pair_holding(b"x"));
    let (reads, writes) = (Count::default(), Count::default());
    let (read, written) = (reads.clone(), writes.clone());
    let reader = main.pump().watch_once(ours, READ, move |_, _| {
        run_to(&written, written.get() + 5);
        read.add();
    });
    let _writer = reader.as_ref().unwrap().also(WRITE, writes.callback()).unwrap();
    run_to(&reads, 1);
}

#[test]
fn data_that_comes_during_an_inner_run_is_delivered_after_it() {
    let (main, (ours, mut peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let count = calls.clone();
    let _watch = main.pump().watch(ours, READ, move |mut watch, _| {
        while watch.read(&mut [0; 64]).is_ok() {}
        if count.add() == 1 {
            std::io::Write::write_all(&mut peer, b"y").unwrap();
            run_a_while();
        }
    });
    run_to(&calls, 2);
}

#[test]
fn an_inner_run_can_end_the_watch_whose_callback_opened_it() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let (guard, _) = shared(None);
    let (slot, count, local) = (Rc::clone(&guard), calls.clone(), main.local_runner());
    let watch = main.pump().watch(ours, READ, move |mut watch, _| {
        let slot = Rc::clone(&slot);
        local.post_task(move || drop(slot.take())).unwrap();
        RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
        assert!(watch.has_ended());
        assert_eq!(watch.read(&mut [0]).unwrap(), 1, "the source outlives the callback");
        count.add();
    });
    guard.replace(Some(watch.unwrap()));
    run_to(&calls, 1);
    run_a_while();
    assert_eq!(calls.get(), 1);
}
