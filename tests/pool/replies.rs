//! Replies from a pool, and to any runner.

use std::sync::mpsc;

use message_loop::{MessageLoop, PoolRunner, PostError, TaskError, TaskGroup, TaskRunner};

use crate::common::{Log, PATIENCE, local, on_drop, run_here};
use crate::support::{fail, on_each_parent, pool};

#[test]
fn a_pools_result_reaches_the_calling_loop() {
    let (_main, pool, log) = (MessageLoop::new(), pool(2), Log::new());
    pool.runner().task(|| 7).reply(move |it| log.push(it.unwrap())).post().unwrap();
    pool.stop().unwrap();
    run_here();
    log.expect(&["7"]);
}

#[test]
fn closing_a_sequence_on_the_replys_own_thread_gives_it_an_error() {
    let (_main, pool, log) = (MessageLoop::new(), pool(1), Log::new());
    for sequence in [pool.runner().sequence(), local().sequence()] {
        let (_paused, runner) = (sequence.pause(), sequence.task_runner());
        let reply = move |result| log.push(format!("{result:?}"));
        runner.task(|| ()).reply(reply).post().unwrap();
        sequence.close();
        assert_eq!(runner.task(|| ()).reply(reply).post(), Err(PostError::Closed));
        run_here();
        log.expect(&["Err(Dropped)"]);
    }
}

#[test]
fn a_reply_runs_on_the_runner_that_it_names_whatever_became_of_the_task() {
    let (pool, (report, reports)) = (pool(2), mpsc::channel());
    let [home, closing] = [(); 2].map(|()| pool.runner().sequence());
    let reply = || {
        let report = report.clone();
        move |result| report.send((result, TaskRunner::current())).unwrap()
    };
    let next = || reports.recv_timeout(PATIENCE).unwrap();
    pool.runner().task(|| ()).reply_on(&home, reply()).post().unwrap();
    assert_eq!(next(), (Ok(()), Some(home.task_runner())));
    pool.runner().task(|| fail("task")).reply_on(&pool.runner(), reply()).post().unwrap();
    assert_eq!(next(), (Err(TaskError::Panicked), None));
    let _paused = closing.pause();
    closing.task_runner().task(|| ()).reply_on(&home.task_runner(), reply()).post().unwrap();
    closing.close();
    assert_eq!(next(), (Err(TaskError::Dropped), Some(home.task_runner())));
    assert!(pool.stop().is_err() && PoolRunner::current().is_none());
}

#[test]
fn a_reply_to_a_runner_is_dropped_uncalled_if_refused_or_cancelled() {
    on_each_parent(|parent, log| {
        let ((home, _), (closed, refusing)) = (parent.sequence(), parent.sequence());
        let reply = || {
            let guard = on_drop(log.task("dropped"));
            move |_| (log.push("called"), drop(guard)).0
        };
        closed.close();
        assert!(refusing.task(|| ()).reply_on(&home, reply()).post().is_err());
        assert!(parent.task(log.task("ran")).reply_on(&closed, reply()).post().is_err());
        log.expect(&["dropped"; 2]);

        let (paused, group) = (home.pause(), TaskGroup::new());
        let handle = parent.task(|| ()).reply_on(&home, reply()).post_cancelable().unwrap();
        parent.task(|| ()).reply_on(&home, reply()).post_in(&group).unwrap();
        parent.settle();
        assert!(handle.is_pending() && handle.cancel() && !handle.cancel());
        drop((group, paused));
        parent.stop().unwrap();
        log.expect(&["dropped"; 2]);
    });
}
