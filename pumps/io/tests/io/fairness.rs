use std::io::{Read, Write};

use message_loop::LocalRunner;
use message_loop_io::{Async, Interest};

use crate::support::*;

/// Returns once a task, a timer and another socket have each had several turns.
fn assert_all_get_through(main: &Io) {
    let (local, (ours, mut peer), laps) = (main.local_runner(), pair(), Count::default());
    peer.set_nodelay(true).unwrap();
    let timer = std::rc::Rc::new(local.timer(move |_| peer.write_all(b"x").unwrap()));
    timer.start(MS);
    let count = laps.clone();
    let _watch = main.pump().watch(ours, Interest::Read, move |mut watch, _| {
        watch.read_exact(&mut [0]).unwrap();
        count.add();
        let timer = timer.clone();
        local.post_task(move || timer.start(MS)).unwrap();
    });
    run_to(&laps, 5);
}

#[test]
fn a_flood_of_tasks_starves_no_socket() {
    fn flood() {
        _ = LocalRunner::current().map(|local| local.post_task(flood));
    }
    let main = io_loop();
    (0..1_000).for_each(|_| flood());
    assert_all_get_through(&main);
}

#[test]
fn a_watch_that_is_always_ready_starves_nothing() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let _watch = main.pump().watch(ours, Interest::Read, calls.callback()).unwrap();
    assert_all_get_through(&main);
    assert!(calls.get() >= 5);
}

#[test]
fn a_future_on_sources_that_are_always_ready_starves_nothing() {
    let (main, calls) = (io_loop(), Count::default());
    let [(one, _peer), (other, _other_peer)] = [(); 2].map(|()| pair_holding(b"x"));
    let [one, other] = [one, other].map(|stream| Async::new(main.pump(), stream).unwrap());
    let count = calls.clone();
    let greedy = main.local_runner().spawn_local(async move {
        loop {
            let [one, other] = [&one, &other].map(|it| it.read_with(|it| it.peek(&mut [0])));
            futures_lite::future::or(one, other).await.unwrap();
            count.add();
        }
    });
    greedy.unwrap();
    assert_all_get_through(&main);
    run_to(&calls, calls.get() + 1_000);
}

#[test]
fn slow_callbacks_let_tasks_in_before_their_batch_is_done() {
    let (main, calls) = (io_loop(), Count::default());
    let (seen_by_task, seen) = shared(Vec::new());
    let _watches = [(); 10].map(|()| {
        let ((ours, peer), count, seen) = (pair_holding(b"x"), calls.clone(), seen.clone());
        let local = main.local_runner();
        let watch = main.pump().watch_once(ours, Interest::Read, move |_, _| {
            std::thread::sleep(2 * MS);
            count.add();
            local.post_task(move || seen.borrow_mut().push(count.get())).unwrap();
        });
        (watch.unwrap(), peer)
    });
    run_to(&calls, 10);
    assert_eq!(seen_by_task.borrow()[0], 1);
}

/// Spawns the future that `make` gives, which must call its argument after each operation. The
/// first ten calls are quick, and the rest slow. Returns the most slow ones that held up a task.
fn most_slow_steps_ahead_of_a_task<F: Future + 'static>(
    main: &Io,
    make: impl FnOnce(Box<dyn Fn()>) -> F,
) -> usize {
    let (local, steps, tasks) = (main.local_runner(), Count::default(), Count::default());
    let ((most, seen), count) = (shared(0), tasks.clone());
    let step = move || {
        let this_step = steps.add();
        if this_step > 10 {
            std::thread::sleep(2 * MS);
            let (steps, seen, count) = (steps.clone(), seen.clone(), count.clone());
            let task = move || {
                seen.replace_with(|&mut most| most.max(steps.get() - this_step + 1));
                count.add();
            };
            local.post_task(task).unwrap();
        }
    };
    main.local_runner().spawn_local(make(Box::new(step))).unwrap();
    run_to(&tasks, 60);
    most.take()
}

#[test]
fn a_future_that_turns_slow_on_a_ready_stream_yields_within_two_steps() {
    let (main, (ours, _peer)) = (io_loop(), pair_holding(b"x"));
    let stream = Async::new(main.pump(), ours).unwrap();
    let most = most_slow_steps_ahead_of_a_task(&main, |step| async move {
        while stream.read_with(|it| it.peek(&mut [0])).await.is_ok() {
            step();
        }
    });
    assert!(most <= 2, "a task waited for {most} steps");
}

#[test]
fn a_future_that_turns_slow_on_a_file_yields_within_two_steps() {
    let (main, mut file) = (io_loop(), tempfile::NamedTempFile::new().unwrap());
    file.write_all(&[0; 1_000]).unwrap();
    let mut reader = block_on(message_loop_io::fs::File::open(file.path())).unwrap().reader(0);
    let most = most_slow_steps_ahead_of_a_task(&main, |step| async move {
        while futures_lite::AsyncReadExt::read_exact(&mut reader, &mut [0]).await.is_ok() {
            step();
        }
    });
    assert!(most <= 2, "a task waited for {most} steps");
}

#[test]
#[cfg(unix)]
fn a_signal_that_keeps_coming_starves_neither_tasks_nor_other_signals() {
    use message_loop_io::signal::{SIGALRM, SIGXFSZ};
    use signal_hook::low_level::raise;

    let (main, floods, others) = (io_loop(), Count::default(), Count::default());
    let (flood, other, local) = (floods.clone(), others.clone(), main.local_runner());
    let watch = main.pump().watch_signals(&[SIGALRM, SIGXFSZ], move |signal| {
        let other = other.clone();
        if signal == SIGXFSZ {
            local.post_task(move || _ = other.add()).unwrap();
        } else if flood.add() < 100 {
            std::thread::sleep(2 * MS);
            raise(SIGALRM).unwrap();
        }
    });
    let _watch = watch.unwrap();
    raise(SIGALRM).and(raise(SIGXFSZ)).unwrap();
    run_to(&others, 1);
    assert!(floods.get() <= 2, "the task waited for {} signals", floods.get());
}
