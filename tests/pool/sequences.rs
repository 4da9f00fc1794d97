//! What holds for a sequence on a loop and on a pool alike, and what only a pool's has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use message_loop::{PostError, Priority, TaskRunner, WaitError};

use crate::common::{HOUR, Log, ms, occupy, on_drop, owning};
use crate::support::{assert_dropped, on_each_parent, pool, result_of};

#[test]
fn tasks_run_one_at_a_time_and_in_each_posters_order() {
    const POSTS: usize = 20_000;
    let pool = pool(4);
    let state = || Arc::new((AtomicBool::new(false), [(); 4].map(|()| AtomicUsize::new(0))));
    let sequences = [(); 3].map(|()| (pool.runner().sequence().task_runner(), state()));
    let post_all = |poster: usize| {
        for number in 0..POSTS {
            for (runner, state) in &sequences {
                let state = Arc::clone(state);
                let task = runner.task(move || {
                    assert!(!state.0.swap(true, SeqCst));
                    assert_eq!(state.1[poster].fetch_add(1, SeqCst), number);
                    state.0.store(false, SeqCst);
                });
                if number % 50 == 0 { task.post_cancelable().map(drop) } else { task.post() }
                    .unwrap();
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|poster| drop(scope.spawn(move || post_all(poster)))));
    pool.stop().unwrap();
    assert!(sequences.iter().flat_map(|(_, state)| &state.1).all(|it| it.load(SeqCst) == POSTS));
}

#[test]
fn on_a_pool_the_current_runner_is_the_sequence() {
    let pool = pool(1);
    let [one, other] = [(); 2].map(|()| pool.runner().sequence().task_runner());
    let both = (one.clone(), other.clone());
    let look =
        move || (TaskRunner::current(), both.0.is_current(), both.1.is_current(), both.0.flush());
    assert_eq!(
        result_of(one.task(look).call()),
        (Some(one.clone()), true, false, Err(WaitError::OwnLoop))
    );
    assert_eq!(result_of(pool.runner().task(TaskRunner::current).call()), None);
    assert!(one != other && !one.is_current());
}

#[test]
fn an_endless_sequence_yields_its_worker() {
    fn repost(is_over: Arc<AtomicBool>) {
        if !is_over.load(SeqCst) {
            _ = TaskRunner::current().unwrap().post_task(|| repost(is_over));
        }
    }
    let (pool, is_over) = (pool(1), Arc::new(AtomicBool::new(false)));
    for is_over in std::iter::repeat_n(is_over.clone(), 2) {
        pool.runner().sequence().task_runner().post_task(|| repost(is_over)).unwrap();
    }
    result_of(pool.runner().task(|| ()).call());
    result_of(
        pool.runner().sequence().task_runner().task(move || is_over.store(true, SeqCst)).call(),
    );
}

#[test]
fn an_urgent_task_overtakes_its_own_sequence_and_others() {
    on_each_parent(|parent, log| {
        let ((_, one), (_, other), busy) = (parent.sequence(), parent.sequence(), parent.occupy());
        other.post_task(log.task("other")).unwrap();
        one.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
        one.post_task(log.task("normal")).unwrap();
        one.task(log.task("high")).priority(Priority::High).post().unwrap();
        drop(busy);
        parent.stop().unwrap();
        log.expect(&["high", "other", "normal", "idle"]);
    });
}

#[test]
fn pauses_stack_hold_only_their_sequence_and_keep_its_order() {
    on_each_parent(|parent, log| {
        let ((sequence, runner), busy) = (parent.sequence(), parent.occupy());
        runner.post_task(log.task("1")).unwrap();
        let (first, second) = (sequence.pause(), sequence.pause());
        let cancelled = runner.task(log.task("cancelled")).post_cancelable().unwrap();
        runner.task(log.task("0")).priority(Priority::High).pass_barriers().post().unwrap();
        runner.post_task(log.task("2")).unwrap();
        parent.sequence().1.post_task(log.task("other")).unwrap();
        drop((busy, first));
        parent.settle();
        log.expect(&["other"]);
        assert!(cancelled.cancel());
        drop(second);
        result_of(runner.task(log.task("3")).call());
        log.expect(&["0", "1", "2", "3"]);
    });
}

#[test]
fn a_task_may_pause_its_own_sequence() {
    on_each_parent(|parent, log| {
        let ((sequence, runner), busy) = (parent.sequence(), parent.occupy());
        let paused = runner.task(move || sequence.pause()).call();
        let next = runner.task(log.task("next")).call();
        drop(busy);
        let paused = result_of(paused);
        parent.settle();
        log.expect(&[]);
        drop(paused);
        result_of(next);
    });
}

#[test]
fn a_new_priority_holds_for_the_tasks_that_wait() {
    on_each_parent(|parent, log| {
        let ((lowered, low), (raised, high)) = (parent.sequence(), parent.sequence());
        raised.set_priority(Priority::Idle);
        let busy = parent.occupy();
        low.post_task(log.task("low 1")).unwrap();
        low.task(log.task("low 2")).priority(Priority::High).post().unwrap();
        parent.task(log.task("normal")).post().unwrap();
        high.post_task(log.task("high 1")).unwrap();
        lowered.set_priority(Priority::Idle);
        raised.set_priority(Priority::High);
        high.post_task(log.task("high 2")).unwrap();
        drop(busy);
        low.flush().unwrap();
        log.expect(&["high 1", "high 2", "normal", "low 1", "low 2"]);

        let paused = lowered.pause();
        low.post_task(log.task("normal")).unwrap();
        low.task(log.task("high")).priority(Priority::High).post().unwrap();
        parent.settle();
        lowered.set_priority(Priority::Normal);
        drop(paused);
        low.flush().unwrap();
        log.expect(&["high", "normal"]);
    });
}

#[test]
fn a_barrier_holds_only_its_sequence_and_not_what_was_due_before_it() {
    on_each_parent(|parent, log| {
        let ((_, runner), busy) = (parent.sequence(), parent.occupy());
        runner.task(log.task("due")).at(runner.now()).post().unwrap();
        let barrier = runner.raise_barrier();
        runner.post_task(log.task("held")).unwrap();
        runner.task(log.task("passes")).pass_barriers().post().unwrap();
        drop(busy);
        parent.settle();
        log.expect(&["due", "passes"]);
        drop(barrier);
        runner.flush().unwrap();
        log.expect(&["held"]);
    });
}

#[test]
fn closing_drops_what_waits_at_once_and_lets_the_running_task_end() {
    on_each_parent(|parent, log| {
        let (sequence, runner) = parent.sequence();
        let busy = occupy(&runner);
        let dropped = || owning(on_drop(log.task("dropped")));
        runner.post_task(dropped()).unwrap();
        runner.post_delayed_task(HOUR, dropped()).unwrap();
        let handle = runner.task(dropped()).post_cancelable().unwrap();
        let call = runner.task(log.task("ran")).call().unwrap();
        sequence.close();
        log.expect(&["dropped"; 3]);
        assert_dropped(call);
        assert!(!handle.cancel());
        assert_eq!(runner.post_task(|| {}), Err(PostError::Closed));
        assert_eq!(runner.post_delayed_task(ms(1), || {}), Err(PostError::Closed));
        assert_eq!(runner.defer_stop().err(), Some(PostError::Closed));
        drop(busy);
        result_of(parent.sequence().1.task(log.task("other")).call());
        log.expect(&["other"]);
    });
}

#[test]
fn a_post_that_races_a_close_leaves_nothing_behind() {
    on_each_parent(|parent, _| {
        for round in 0..200 {
            let ((sequence, runner), alive) = (parent.sequence(), Arc::new(()));
            let _paused = (round % 2 == 0).then(|| sequence.pause());
            let delay = if round % 3 == 0 { HOUR } else { ms(0) };
            let flood = || while runner.post_delayed_task(delay, owning(alive.clone())).is_ok() {};
            thread::scope(|scope| {
                (0..2).for_each(|_| drop(scope.spawn(flood)));
                thread::yield_now();
                sequence.close();
            });
            crate::support::wait_until(|| Arc::strong_count(&alive) == 1);
        }
    });
}

#[test]
fn dropping_a_sequence_ends_nothing() {
    let (pool, log) = (pool(2), Log::new());
    let call = pool.runner().sequence().task_runner().task(log.task("ran")).delay(ms(1)).call();
    result_of(call);
    log.expect(&["ran"]);
}

#[test]
fn sweeping_out_cancelled_tasks_loses_none_that_is_posted_meanwhile() {
    for in_sequence in [true, false].repeat(10) {
        let (pool, ran) = (pool(1), Arc::new(AtomicUsize::new(0)));
        let (any, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
        let post = || {
            let ran = Arc::clone(&ran);
            let task = move || _ = ran.fetch_add(1, SeqCst);
            if in_sequence { sequence.task(task) } else { any.task(task) }
                .post_cancelable()
                .unwrap()
        };
        let busy = occupy(&sequence);
        let doomed: Vec<_> = (0..5_000).map(|_| post()).collect();
        let kept = thread::scope(|scope| {
            let canceller = scope.spawn(|| doomed.iter().for_each(|task| assert!(task.cancel())));
            // Slowly, or the cancelled tasks would never be a fair part of all.
            let keep = |_: &_| (post(), (0..20).for_each(|_| thread::yield_now())).1;
            (0..2_000).take_while(|_| !canceller.is_finished()).inspect(keep).count()
        });
        drop(busy);
        pool.stop().unwrap();
        assert_eq!(ran.load(SeqCst), kept);
    }
}

#[test]
fn a_million_sequences_each_run_their_task() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let pool = pool(2);
    let runner = pool.runner();
    let all: Vec<_> = (0..1_000_000).map(|_| runner.sequence().task_runner()).collect();
    all.iter().for_each(|it| it.post_task(|| _ = RAN.fetch_add(1, SeqCst)).unwrap());
    pool.stop().unwrap();
    assert_eq!(RAN.load(SeqCst), all.len());
}

#[test]
fn a_new_sequence_inherits_nothing_from_dropped_ones() {
    let (pool, log) = (pool(1), Log::new());
    let busy = occupy(&pool.runner().sequence().task_runner());
    for number in 0..300 {
        let sequence = pool.runner().sequence();
        sequence.task_runner().post_task(|| {}).unwrap();
        match number % 3 {
            0 => sequence.set_priority(Priority::High),
            1 => sequence.close(),
            _ => {}
        }
    }
    let use_new_ones = move || {
        let runner = message_loop::PoolRunner::current().unwrap();
        (0..300).for_each(|_| runner.sequence().task_runner().post_task(log.task("new")).unwrap());
        runner.task(log.task("high")).priority(Priority::High).post().unwrap();
    };
    let used = pool.runner().task(use_new_ones).priority(Priority::Idle).call();
    drop(busy);
    result_of(used);
    pool.stop().unwrap();
    let events = log.take();
    assert_eq!((events.len(), &*events[0]), (301, "high"));
}
