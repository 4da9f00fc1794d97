//! Tasks that block do not count against the workers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, RwLock};

use message_loop::{MessageLoop, PoolRunner, RunLoop};

use crate::common::{Log, on_drop};
use crate::support::{pool, result_of, wait_until};

#[test]
fn one_worker_runs_any_number_of_blocked_tasks_and_one_more() {
    let (pool, all) = (pool(1), Arc::new(Barrier::new(21)));
    let started = Arc::new(AtomicUsize::new(0));
    let meet = || {
        let (all, started) = (Arc::clone(&all), Arc::clone(&started));
        move || _ = (started.fetch_add(1, SeqCst), all.wait())
    };
    for _ in 0..10 {
        pool.runner().task(meet()).may_block().post().unwrap();
        pool.runner().sequence().task_runner().task(meet()).may_block().post().unwrap();
    }
    // A pool keeps no order, and the last task would keep the worker from those that it overtook.
    wait_until(|| started.load(SeqCst) == 20);
    result_of(pool.runner().task(meet()).call());
}

#[test]
fn one_worker_that_waits_for_its_own_tasks_does_not_deadlock() {
    fn depth(left: u32) -> u32 {
        let runner = PoolRunner::current().unwrap();
        runner.sequence().task_runner().flush().unwrap();
        if left == 0 {
            0
        } else {
            runner.task(move || depth(left - 1)).call().unwrap().wait().unwrap() + 1
        }
    }
    assert_eq!(result_of(pool(1).runner().task(|| depth(30)).call()), 30);
}

#[test]
fn a_blocked_send_frees_its_worker() {
    let (main, pool, log) = (MessageLoop::new(), pool(1), Log::new());
    let channel = main.local_runner().channel(1, move |value| log.push(value));
    let sending =
        pool.runner().task(move || (0..2).for_each(|it| channel.send(it).unwrap())).call();
    result_of(pool.runner().task(|| ()).call());
    main.local_runner().block_on(sending.unwrap()).unwrap().unwrap();
    RunLoop::new().run_until_idle().unwrap();
    log.expect(&["0", "1"]);
}

#[test]
fn extra_threads_stop_at_their_limit_lose_nothing_and_exit_when_idle() {
    static EXITS: AtomicUsize = AtomicUsize::new(0);
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static GATE: RwLock<()> = RwLock::new(());
    thread_local!(static ON_EXIT: Box<dyn Send> = Box::new(on_drop(|| _ = EXITS.fetch_add(1, SeqCst))));

    let (pool, gate) = (pool(2), GATE.write().unwrap());
    let block = || {
        ON_EXIT.with(|_| STARTED.fetch_add(1, SeqCst));
        drop(GATE.read());
    };
    let calls: Vec<_> = (0..300).map(|_| pool.runner().task(block).may_block().call()).collect();
    wait_until(|| STARTED.load(SeqCst) == 258);
    assert_eq!(pool.runner().pending().tasks().len(), 42);
    drop(gate);
    calls.into_iter().for_each(result_of);
    wait_until(|| EXITS.load(SeqCst) == 256);
    result_of(pool.runner().task(|| ()).call());
    pool.stop().unwrap();
    assert_eq!(EXITS.load(SeqCst), 258);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_pool_makes_no_wake_ups() {
    use std::fs;

    let pool = message_loop::ThreadPool::builder("quiet").workers(3).spawn().unwrap();
    result_of(pool.runner().task(|| ()).delay(crate::common::ms(1)).call());
    let switches = || -> Vec<String> {
        let threads = fs::read_dir("/proc/self/task").unwrap();
        let statuses =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
        let ours = statuses.filter(|status| status.contains("Name:\tquiet-"));
        ours.map(|it| {
            it.lines().filter(|line| line.contains("ctxt") || line.contains("State")).collect()
        })
        .collect()
    };
    wait_until(|| {
        let before = switches();
        std::thread::sleep(crate::common::ms(200));
        before.len() == 4 && before.iter().all(|it| it.contains("sleeping")) && before == switches()
    });
}
