use std::io::{Read, Write};
use std::net::Shutdown;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use message_loop_io::Interest::{Read as READ, ReadWrite, Write as WRITE};
use message_loop_io::Watch;
use message_loop_io::net::{TcpListener, TcpStream};

use crate::support::*;

#[test]
fn a_watch_fires_while_data_is_left_and_then_rests() {
    for through_the_watch in [true, false] {
        let (main, (ours, mut peer), calls) = (io_loop(), pair_holding(b"abc"), Count::default());
        let count = calls.clone();
        let _watch = main.pump().watch(ours, READ, move |mut watch, ready| {
            assert!(ready.is_readable() && !ready.is_writable() && !ready.is_hangup());
            let byte = &mut [0];
            let read =
                if through_the_watch { watch.read(byte) } else { watch.source_mut().read(byte) };
            assert_eq!((read.unwrap(), byte[0]), (1, b"abcd"[count.add() - 1]));
        });
        run_to(&calls, 3);
        run_a_while();
        peer.write_all(b"d").unwrap();
        run_to(&calls, 4);
    }
}

#[test]
fn a_hang_up_that_came_with_the_last_data_is_not_lost() {
    let (main, (ours, peer), calls) = (io_loop(), pair_holding(b"abc"), Count::default());
    peer.shutdown(Shutdown::Write).unwrap();
    let count = calls.clone();
    let _watch = main.pump().watch(ours, READ, move |mut watch, ready| {
        if watch.read(&mut [0; 64]).is_ok_and(|len| len == 0) && ready.is_hangup() {
            count.add();
        }
    });
    run_to(&calls, 1);
}

#[test]
fn a_refused_connection_reaches_the_callback_as_an_error() {
    let (main, calls) = (io_loop(), Count::default());
    // The connection keeps the port of its listener, which is closed.
    let (_ours, peer) = pair();
    let (stream, count) = (TcpStream::connect(peer.peer_addr().unwrap()).unwrap(), calls.clone());
    let _watch = main.pump().watch_once(stream, WRITE, move |watch, ready| {
        assert!(ready.is_error() && ready.is_writable());
        assert!(watch.source().take_error().unwrap().is_some());
        count.add();
    });
    run_to(&calls, 1);
}

#[test]
fn a_listener_fires_for_each_waiting_client() {
    let (main, calls) = (io_loop(), Count::default());
    let listener = TcpListener::bind(any_port()).unwrap();
    let _clients =
        [(); 3].map(|()| std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let count = calls.clone();
    let _watch = main.pump().watch(listener, READ, move |watch, _| {
        watch.source().accept().unwrap();
        count.add();
    });
    run_to(&calls, 3);
}

#[test]
fn a_one_shot_watch_fires_once_and_gives_its_source_back() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let watch = main.pump().watch_once(ours, READ, calls.callback()).unwrap();
    run_to(&calls, 1);
    run_a_while();
    assert!(calls.get() == 1 && watch.has_ended());
    let _again = main.pump().watch(watch.into_source().unwrap(), READ, calls.callback()).unwrap();
    run_to(&calls, 2);
}

#[test]
fn the_interest_can_change_and_pause() {
    let (main, (ours, mut peer), calls) = (io_loop(), pair(), Count::default());
    let ((last, seen), count) = (shared(None), calls.clone());
    let watch = main.pump().watch(ours, READ, move |watch, ready| {
        seen.replace(Some((ready.is_readable(), ready.is_writable())));
        count.add();
        watch.pause();
    });
    let watch = watch.unwrap();
    run_a_while();
    assert_eq!(calls.get(), 0);
    watch.set_interest(ReadWrite);
    run_to(&calls, 1);
    assert_eq!(last.take(), Some((false, true)));
    peer.write_all(b"x").unwrap();
    run_a_while();
    assert_eq!(calls.get(), 1);
    watch.set_interest(READ);
    run_to(&calls, 2);
    assert_eq!(last.take(), Some((true, false)));
}

#[test]
fn an_interest_set_while_the_source_is_borrowed_takes_effect() {
    let (main, (ours, _peer), calls) = (io_loop(), pair(), Count::default());
    let watch = main.pump().watch(ours, READ, calls.callback()).unwrap();
    let source = watch.source();
    watch.set_interest(WRITE);
    drop(source);
    run_to(&calls, 2);
}

#[test]
fn watches_on_one_source_all_get_their_turns_and_end_apart() {
    let (main, (ours, peer)) = (io_loop(), pair_holding(b"x"));
    let counts: [Count; 3] = Default::default();
    let reader = main.pump().watch(ours, READ, counts[0].callback()).unwrap();
    let writer = reader.also(WRITE, counts[1].callback()).unwrap();
    let second_reader = reader.also(READ, counts[2].callback()).unwrap();
    let all = counts.clone();
    run_until(move || all.iter().all(|count| count.get() >= 10));
    drop((reader.into_source().expect_err("it is shared"), second_reader));
    let reads = counts[0].get();
    run_to(&counts[1], counts[1].get() + 10);
    assert_eq!(counts[0].get(), reads);
    drop(writer);
    assert_closed(peer);
}

#[test]
fn a_fetched_event_reaches_neither_an_ended_watch_nor_the_heir_of_its_descriptor() {
    let (main, calls, heir_calls) = (io_loop(), Count::default(), Count::default());
    let (watches, _) = shared(Vec::<Watch<TcpStream>>::new());
    let _peers = [(); 2].map(|()| {
        let (ours, peer) = pair_holding(b"x");
        let (all, local) = (Rc::clone(&watches), main.local_runner());
        let (count, heir_calls) = (calls.clone(), heir_calls.clone());
        let watch = main.pump().watch(ours, READ, move |_, _| {
            count.add();
            drop(all.take());
            let (quiet, peer) = pair();
            let mut heir = heir_calls.callback();
            let keep_peer = move |watch: &Watch<_>, ready| (heir(watch, ready), &peer).0;
            local.pump().watch(quiet, READ, keep_peer).unwrap().detach();
        });
        watches.borrow_mut().push(watch.unwrap());
        peer
    });
    run_to(&calls, 1);
    run_a_while();
    assert_eq!((calls.get(), heir_calls.get()), (1, 0));
}

#[test]
fn a_callback_can_replace_its_own_watch() {
    let (main, (ours, peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let count = calls.clone();
    let first = main.pump().watch_once(ours, READ, move |watch, _| {
        let successor = watch.also(WRITE, move |watch, _| {
            if count.add() == 3 {
                watch.end();
            }
        });
        successor.unwrap().detach();
    });
    first.unwrap().detach();
    run_to(&calls, 3);
    assert_closed(peer);
}

#[test]
fn a_panic_ends_its_watch_and_no_other() {
    let (main, calls) = (io_loop(), Count::default());
    let [(bad, bad_peer), (good, _good_peer)] = [(); 2].map(|()| pair_holding(b"x"));
    main.pump().watch(bad, READ, |_, _| panic!("on purpose")).unwrap().detach();
    let _good = main.pump().watch(good, READ, calls.callback()).unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| run_until(|| false))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
    assert_closed(bad_peer);
    run_to(&calls, 10);
}

#[test]
fn destroying_the_loop_drops_callbacks_that_hold_it_and_refuses_new_ones() {
    let (main, (ours, peer)) = (io_loop(), pair());
    let (local, held) = (main.local_runner(), main.local_runner());
    local.pump().watch(ours, READ, move |_, _| _ = held.pump()).unwrap().detach();
    drop(main);
    assert_closed(peer);
    let refusal = local.pump().watch(pair().0, READ, |_, _| {}).unwrap_err();
    assert!(refusal.to_string().contains("loop is gone"));
}

#[test]
fn run_until_idle_finishes_ready_io() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"abc"), Count::default());
    let count = calls.clone();
    let _watch = main.pump().watch(ours, READ, move |mut watch, _| {
        watch.read_exact(&mut [0]).unwrap();
        count.add();
    });
    run_until_idle();
    assert_eq!(calls.get(), 3);
}
