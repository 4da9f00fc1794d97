use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use message_loop::RunLoop;
use message_loop_io::Interest::{Read as READ, Write as WRITE};
use message_loop_io::{IoPump, Turn};

use crate::support::*;

fn turn(main: &Io, timeout: Duration) -> Turn {
    main.pump().turn(Some(timeout)).unwrap()
}

fn ids(turn: &Turn) -> Vec<u64> {
    turn.ready.iter().map(|&(id, _)| id).collect()
}

#[test]
fn a_turn_with_nothing_to_do_times_out() {
    let (main, start) = (io_loop(), Instant::now());
    // A wait may end early, and then says that nothing happened.
    let last = (0..10).map(|_| turn(&main, 20 * MS)).find(|turn| turn.timed_out).unwrap();
    assert!(start.elapsed() >= 20 * MS);
    assert!(!last.woken && !last.tasks_were_due && last.callbacks == 0 && last.ready.is_empty());
}

#[test]
fn one_turn_tells_of_all_that_happened() {
    let (main, calls, tasks) = (io_loop(), Count::default(), Count::default());
    let [(one, _a), (two, _b), (three, _c)] = [(); 3].map(|()| pair_holding(b"x"));
    let _watches = [
        main.pump().watch_with_id(one, READ, 9).unwrap(),
        main.pump().watch_with_id(two, READ, 4).unwrap(),
        main.pump().watch(three, READ, calls.callback()).unwrap(),
    ];
    // What is found ready stays so, and a loaded machine may need more than one turn to serve it.
    let all_at_once = (1..1_000).any(|posted| {
        let task = tasks.clone();
        main.local_runner().post_task(move || _ = task.add()).unwrap();
        let turn = turn(&main, Duration::ZERO);
        assert_eq!(tasks.get(), posted);
        turn.woken && turn.timed_out && turn.callbacks == 1 && ids(&turn) == [4, 9]
    });
    assert!(all_at_once);
}

#[test]
fn a_post_from_another_thread_ends_a_turn_that_has_no_timeout() {
    let (main, (sender, receiver)) = (io_loop(), std::sync::mpsc::channel());
    let runner = main.task_runner();
    std::thread::spawn(move || runner.post_task(move || sender.send(()).unwrap()));
    let turn = main.pump().turn(None).unwrap();
    assert!(turn.woken && !turn.timed_out);
    receiver.try_recv().unwrap();
}

#[test]
fn a_delayed_task_ends_a_turn() {
    let (main, calls, start) = (io_loop(), Count::default(), Instant::now());
    let count = calls.clone();
    main.local_runner().post_delayed_task(10 * MS, move || _ = count.add()).unwrap();
    while calls.get() == 0 {
        assert!(!turn(&main, TIMEOUT).timed_out);
    }
    assert!(start.elapsed() >= 10 * MS);
}

#[test]
fn tasks_left_over_are_due_in_the_next_turn() {
    let main = io_loop();
    for _ in 0..2 {
        main.task_runner().post_task(|| std::thread::sleep(2 * MS)).unwrap();
    }
    assert!(!turn(&main, TIMEOUT).tasks_were_due);
    let second = turn(&main, TIMEOUT);
    assert!(second.tasks_were_due && !second.timed_out);
}

#[test]
fn an_identifier_is_reported_while_its_source_is_ready_and_a_run_ignores_it() {
    let (main, (ours, _peer)) = (io_loop(), pair_holding(b"ab"));
    let watch = main.pump().watch_with_id(ours, READ, 7).unwrap();
    for _ in 0..2 {
        RunLoop::new().run_until_idle().unwrap();
        assert!((0..10).any(|_| ids(&turn(&main, TIMEOUT)) == [7]));
        (&watch).read_exact(&mut [0]).unwrap();
    }
    assert_eq!(ids(&turn(&main, 10 * MS)), []);
}

#[test]
fn an_identifier_is_not_reported_if_its_watch_ended_later_in_the_turn() {
    let (main, (ours, _peer)) = (io_loop(), pair());
    let watch = main.pump().watch_with_id(ours, WRITE, 7).unwrap();
    main.local_runner().post_task(move || drop(watch)).unwrap();
    assert_eq!(ids(&turn(&main, TIMEOUT)), []);
}

#[test]
fn only_the_outermost_turn_resumes_a_panic() {
    let (main, calls) = (io_loop(), Count::default());
    let (local, count) = (main.local_runner(), calls.clone());
    let outer = main.local_runner().post_task(move || {
        let (ours, _peer) = pair();
        let watch = local.pump().watch(ours, WRITE, |_, _| panic!("on purpose")).unwrap();
        while !watch.has_ended() {
            local.pump().turn(Some(TIMEOUT)).unwrap();
        }
        count.add();
    });
    outer.unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| turn(&main, TIMEOUT))).unwrap_err();
    assert_eq!((panic.downcast_ref(), calls.get()), (Some(&"on purpose"), 1));
}

#[test]
fn a_turn_needs_a_loop() {
    let error = IoPump::new().unwrap().turn(None).unwrap_err();
    assert!(error.to_string().contains("MessageLoop::with_pump"));
}

#[cfg(any(target_os = "linux", target_vendor = "apple"))]
mod hosted {
    use std::io::Write;

    use message_loop_io::Fd;
    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    fn is_readable_within(main: &Io, timeout: Duration) -> bool {
        let (fds, timeout) =
            (&mut [PollFd::new(main.pump(), PollFlags::IN)], timeout.try_into().unwrap());
        rustix::io::retry_on_intr(|| poll(fds, Some(&timeout))).unwrap() == 1
    }

    /// A host that sleeps only on the descriptor. It ends with the descriptor at rest.
    fn host_until(main: &Io, calls: &Count, goal: usize) {
        while calls.get() < goal {
            assert!(is_readable_within(main, TIMEOUT));
            turn(main, Duration::ZERO);
        }
        let rests = (0..3).any(|_| {
            turn(main, Duration::ZERO);
            !is_readable_within(main, 10 * MS)
        });
        assert!(rests);
    }

    #[test]
    fn the_descriptor_tells_a_host_of_tasks_timers_and_io() {
        let (main, (ours, mut peer), calls) = (io_loop(), pair(), Count::default());
        for delay in [Duration::ZERO, Duration::ZERO, Duration::ZERO, 40 * MS] {
            let count = calls.clone();
            let slow_task = move || (count.add(), std::thread::sleep(2 * MS)).1;
            main.local_runner().post_delayed_task(delay, slow_task).unwrap();
        }
        host_until(&main, &calls, 4);

        let count = calls.clone();
        let _watch = main.pump().watch(ours, READ, move |mut watch, _| {
            watch.read_exact(&mut [0]).unwrap();
            count.add();
        });
        peer.write_all(b"abc").unwrap();
        host_until(&main, &calls, 7);

        let (file, count) = (Fd::new(tempfile::tempfile().unwrap()).unwrap(), calls.clone());
        let _file = main.pump().watch(file, READ, move |watch, _| {
            if count.add() == 10 {
                watch.end();
            }
        });
        host_until(&main, &calls, 10);
    }
}
