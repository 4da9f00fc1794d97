//! What a stop runs, drops and waits for, on threads and pools alike.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use message_loop::{LoopOptions, OnStop, PostError, Priority, SequenceBound, StopError, sleep};

use crate::common::{HOUR, Log, PATIENCE, ms, occupy, on_drop, owning};
use crate::support::{
    assert_dropped, on_each_parent, pool, pool_with, release_when_closed, result_of, wait_until,
};

#[test]
fn a_stop_runs_what_is_due_even_if_paused_and_drops_the_rest() {
    on_each_parent(|parent, log| {
        let ((sequence, runner), busy) = (parent.sequence(), parent.occupy());
        let _held = (sequence.pause(), runner.raise_barrier());
        runner.post_task(log.task("paused")).unwrap();
        runner.task(log.task("due in a sequence")).at(runner.now()).post().unwrap();
        parent.task(log.task("due")).at(runner.now()).post().unwrap();
        parent.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
        let dropped = [
            parent.task(|| ()).delay(HOUR).call(),
            runner.task(|| ()).delay(HOUR).call(),
            parent.task(|| ()).on_stop(OnStop::Skip).call(),
            runner.task(|| ()).on_stop(OnStop::Abandon).call(),
            parent.task(|| ()).at(runner.now()).on_stop(OnStop::Skip).call(),
        ];
        release_when_closed(parent.sequence().1, busy);
        parent.stop().unwrap();
        log.expect_in_any_order(&["paused", "due in a sequence", "due", "idle"]);
        assert!(dropped.iter().flatten().all(|handle| handle.is_finished()));
        dropped.into_iter().flatten().for_each(assert_dropped);
        assert_eq!(runner.post_task(|| {}), Err(PostError::Closed));
    });
}

#[test]
fn stop_now_drops_everything_and_waits_for_no_guard() {
    on_each_parent(|parent, log| {
        let ((sequence, runner), busy) = (parent.sequence(), parent.occupy());
        let _guards = (parent.defer_stop().unwrap(), sequence.pause());
        let calls = [runner.task(log.task("ran")).call(), parent.task(log.task("ran")).call()];
        release_when_closed(parent.sequence().1, busy);
        parent.stop_now().unwrap();
        calls.into_iter().flatten().for_each(assert_dropped);
        log.expect(&[]);
    });
}

#[test]
fn a_post_that_races_a_stop_is_refused_or_runs() {
    for _ in 0..100 {
        on_each_parent(|parent, _| {
            let (ran, runners) =
                (Arc::new(AtomicUsize::new(0)), [(); 2].map(|()| parent.sequence().1));
            let flood = |poster: usize| {
                let post = |number: &usize| {
                    let ran = Arc::clone(&ran);
                    let task = runners[poster / 2].task(move || _ = ran.fetch_add(1, SeqCst));
                    if number % 7 == poster {
                        task.post_cancelable().is_ok()
                    } else {
                        task.post().is_ok()
                    }
                };
                (0..2_000).take_while(post).count()
            };
            thread::scope(|scope| {
                let posters = [0, 1, 2].map(|poster| scope.spawn(move || flood(poster)));
                thread::yield_now();
                parent.stop().unwrap();
                let ran = ran.load(SeqCst);
                assert_eq!(posters.map(|it| it.join().unwrap()).iter().sum::<usize>(), ran);
            });
        });
    }
}

#[test]
fn a_guard_lets_work_of_several_steps_finish() {
    on_each_parent(|parent, log| {
        let (runner, guard) = (parent.sequence().1, parent.defer_stop().unwrap());
        let again = runner.clone();
        let save = async move {
            while again.defer_stop().is_ok() {
                sleep(ms(1)).await;
            }
            sleep(ms(1)).await;
            again.task(log.task("written")).delay(ms(1)).call().unwrap().await.unwrap();
            log.push("renamed");
            drop(guard);
        };
        runner.spawn(save).unwrap();
        parent.stop().unwrap();
        log.expect(&["written", "renamed"]);
    });
}

#[test]
fn a_stop_that_runs_out_of_time_names_the_guard() {
    on_each_parent(|parent, _| {
        let (_guard, line) = (parent.defer_stop().unwrap(), line!());
        let later = parent.task(|| ()).delay(HOUR).call().unwrap();
        let error = parent.stop_timeout(ms(5)).unwrap_err();
        assert!(
            error.to_string().contains(&format!("guard made at {}:{line}:", file!())),
            "{error}"
        );
        assert_dropped(later);
    });
}

#[test]
fn a_stop_that_runs_out_of_time_names_the_task_and_drops_the_others() {
    on_each_parent(|parent, _| {
        let (release, released) = mpsc::sync_channel::<()>(0);
        let line = parent.task(move || released.iter().for_each(drop)).post().map(|()| line!());
        release.send(()).unwrap();
        let behind = parent.task(|| ()).call().unwrap();
        let Err(StopError::TimedOut { task, guard, .. }) = parent.stop_timeout(ms(5)) else {
            panic!("it did not time out");
        };
        assert_eq!((task.map(|it| it.line()), guard), (line.ok(), None));
        drop(release);
        assert_dropped(behind);
    });
    on_each_parent(|parent, _| parent.stop_timeout(PATIENCE).unwrap());
}

#[test]
fn a_pool_abandons_a_running_task_and_still_runs_the_others() {
    let (pool, log) = (pool(2), Log::new());
    let (runner, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
    let abandon = |in_sequence: bool| {
        let (release, released) = mpsc::sync_channel::<()>(0);
        let stuck = move || released.iter().for_each(drop);
        let task = if in_sequence { sequence.task(stuck) } else { runner.task(stuck) };
        let call = task.on_stop(OnStop::Abandon).call();
        release.send(()).unwrap();
        (release, call)
    };
    let abandoned = [abandon(false), abandon(true)];
    let skipped = sequence.task(|| ()).on_stop(OnStop::Skip).call().unwrap();
    runner.post_task(log.task("saved")).unwrap();
    pool.stop().unwrap();
    log.expect(&["saved"]);
    assert!(skipped.is_finished());
    for (release, call) in abandoned {
        drop(release);
        result_of(call);
    }
}

#[test]
fn a_pool_waits_for_an_abandoned_task_if_one_behind_it_must_run() {
    let (pool, log) = (pool(2), Log::new());
    let (runner, (release, released)) =
        (pool.runner().sequence().task_runner(), mpsc::sync_channel::<()>(0));
    runner.task(move || released.iter().for_each(drop)).on_stop(OnStop::Abandon).post().unwrap();
    release.send(()).unwrap();
    runner.post_task(log.task("saved")).unwrap();
    // The stop drops this only once it has found that it cannot go on.
    runner.task(owning(release)).on_stop(OnStop::Skip).post().unwrap();
    pool.stop().unwrap();
    log.expect(&["saved"]);
}

#[test]
fn a_stop_waits_for_a_started_task_that_could_have_been_skipped_or_that_blocks() {
    on_each_parent(|parent, log| {
        let (release, released) = mpsc::sync_channel::<()>(0);
        let task = move || (released.iter().for_each(drop), log.push("finished")).0;
        parent.task(task).may_block().on_stop(OnStop::Skip).post().unwrap();
        release.send(()).unwrap();
        release_when_closed(parent.sequence().1, release);
        parent.stop().unwrap();
        log.expect(&["finished"]);
    });
}

#[test]
fn a_pool_may_be_stopped_by_its_own_task() {
    let (pool, log) = (pool(1), Log::new());
    let runner = pool.runner().sequence().task_runner();
    let busy = occupy(&runner);
    let (ended, has_ended) = mpsc::channel();
    runner.post_delayed_task(HOUR, owning(on_drop(move || ended.send(()).unwrap()))).unwrap();
    runner.post_task(move || pool.stop().unwrap()).unwrap();
    runner.post_task(log.task("accepted")).unwrap();
    drop(busy);
    has_ended.recv_timeout(PATIENCE).unwrap();
    log.expect(&["accepted"]);
    wait_until(|| runner.post_task(|| {}).is_err());
}

#[test]
fn a_stop_ends_what_a_blocked_task_waits_for_in_vain() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
    let (suspended, is_suspended) = mpsc::channel();
    let endless = || {
        let suspended = suspended.clone();
        async move {
            suspended.send(()).unwrap();
            sleep(HOUR).await;
        }
    };
    let mut awaited = vec![runner.spawn(endless()), sequence.spawn(endless())];
    is_suspended.iter().take(2).for_each(drop);
    awaited
        .extend([runner.task(|| ()).delay(HOUR).call(), sequence.task(|| ()).delay(HOUR).call()]);
    let busy = occupy(&sequence);
    let wait = move || {
        awaited.into_iter().flatten().for_each(assert_dropped);
        log.push("returned");
    };
    runner.post_task(wait).unwrap();
    release_when_closed(runner.sequence().task_runner(), busy);
    pool.stop_timeout(PATIENCE / 10).unwrap();
    log.expect(&["returned"]);
}

#[test]
fn a_stop_leaves_a_blocked_sequence_its_values() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
    let value = SequenceBound::new(&sequence, move || on_drop(log.task("dropped"))).unwrap();
    let later = runner.spawn(sleep(HOUR)).unwrap();
    sequence.post_task(move || assert_dropped(later)).unwrap();
    value.post(move |_| log.push("used")).unwrap();
    pool.stop_timeout(PATIENCE / 10).unwrap();
    log.expect(&["used", "dropped"]);
}

#[test]
fn a_destructor_that_a_stop_runs_may_block() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, (release, released)) =
        (pool.runner().sequence().task_runner(), mpsc::sync_channel::<()>(0));
    runner.task(move || released.iter().for_each(drop)).on_stop(OnStop::Abandon).post().unwrap();
    release.send(()).unwrap();
    let saved = runner.task(log.task("saved")).call();
    let wait = move || {
        drop(release);
        result_of(saved);
        // This takes the tokens with which the workers unpark the thread as they fall asleep.
        (0..20).for_each(|_| thread::park_timeout(ms(5)));
    };
    runner.task(owning(on_drop(wait))).on_stop(OnStop::Skip).post().unwrap();
    pool.stop_timeout(PATIENCE / 10).unwrap();
    log.expect(&["saved"]);
}

#[test]
fn a_pool_is_freed_even_if_its_sequences_are_used_after_the_stop() {
    let alive = Arc::new(());
    let owned = Arc::clone(&alive);
    let pool = pool_with(1, LoopOptions::new().slow_tasks(HOUR, HOUR, move |_| _ = &owned));
    let sequence = pool.runner().sequence();
    let held = (sequence.pause(), sequence.task_runner().raise_barrier());
    sequence.task_runner().post_task(|| {}).unwrap();
    pool.stop().unwrap();
    sequence.set_priority(Priority::High);
    sequence.close();
    drop((held, sequence));
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn an_abandoned_future_is_dropped_when_it_suspends() {
    let (pool, (release, released)) = (pool(1), mpsc::sync_channel::<()>(0));
    let future = async move {
        released.into_iter().for_each(drop);
        std::future::pending::<()>().await;
    };
    let handle = pool.runner().task(|| future).on_stop(OnStop::Abandon).spawn().unwrap();
    release.send(()).unwrap();
    pool.stop().unwrap();
    drop(release);
    assert_dropped(handle);
}
