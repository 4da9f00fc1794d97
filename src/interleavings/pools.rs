//! Posts against a pool's workers, a sequence on its way between them, pauses and the pool's stop.

use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicUsize;
use loom::sync::mpsc;

use super::*;
use crate::thread_pool::Pool;
use crate::{LocalRunner, Sequence};

/// A pool whose service thread is the model's.
struct ModelPool {
    pool: Arc<Pool>,
    any: TaskRunner,
    sequence: Sequence,
    workers: Vec<JoinHandle<()>>,
}

impl ModelPool {
    fn unstarted(service: &TaskRunner, workers: usize) -> Self {
        let pool = Pool::without_threads(Arc::clone(service.incoming()), workers);
        let any = TaskRunner::of_pool(Arc::clone(&pool));
        Self { pool, sequence: any.sequence(), any, workers: Vec::new() }
    }

    fn start(&mut self) {
        self.workers.extend(self.pool.workers_to_start().into_iter().map(spawn));
    }

    /// Its workers have fallen asleep, in one order only.
    fn asleep(service: &TaskRunner, workers: usize) -> Self {
        let mut this = Self::unstarted(service, workers);
        loom::stop_exploring();
        this.start();
        (0..workers).for_each(|_| loom::thread::yield_now());
        loom::explore();
        this
    }

    /// What a `ThreadPool`'s service thread does at a stop.
    fn stop(&mut self) {
        stop(&self.any);
        LocalRunner::expect_current().core.drain();
        self.pool.finish();
        self.workers.drain(..).for_each(|worker| worker.join().unwrap());
    }

    /// Stops it in one order only, for a model that is about something else.
    fn end(&mut self) {
        loom::stop_exploring();
        self.stop();
    }
}

/// Posts a task, and returns what waits until that has run.
fn call<F: FnOnce() + Send + 'static>(runner: &TaskRunner, task: F) -> impl FnOnce() + use<F> {
    let (done, is_done) = mpsc::channel();
    runner.post_task(move || (task(), done.send(()).unwrap()).0).unwrap();
    move || is_done.recv().unwrap()
}

/// Starts a thread that runs before this one goes on, so that one pre-emption can stop it halfway.
fn spawn_ahead<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (started, has_started) = mpsc::channel();
    let thread = spawn(move || (started.send(()).unwrap(), body()).1);
    has_started.recv().unwrap();
    thread
}

/// Makes tasks that check their order. Only the sequence shows each what the one before it wrote.
fn numbered_tasks() -> impl Iterator<Item = impl FnOnce() + Send> {
    let next = Arc::new(AtomicUsize::new(0));
    (0..).map(move |number| {
        let next = Arc::clone(&next);
        move || {
            assert_eq!(next.load(Relaxed), number);
            next.store(number + 1, Relaxed);
        }
    })
}

#[test]
fn a_post_reaches_a_worker_that_is_falling_asleep() {
    explore(|_main, service, _| {
        let mut pool = ModelPool::unstarted(&service, 1);
        pool.start();
        call(&pool.any, || {})();
        pool.end();
    });
}

#[test]
fn a_second_worker_is_woken_for_a_task_that_the_first_is_stuck_on() {
    explore_briefly(|_main, service, _| {
        let mut pool = ModelPool::asleep(&service, 2);
        let (release, released) = mpsc::channel();
        let wait = call(&pool.any, move || released.recv().unwrap());
        pool.any.post_task(move || release.send(()).unwrap()).unwrap();
        wait();
        pool.end();
    });
}

#[test]
fn a_task_that_a_stuck_task_has_posted_is_stolen() {
    explore_briefly(|_main, service, _| {
        let mut pool = ModelPool::asleep(&service, 2);
        let any = pool.any.clone();
        call(&pool.any, move || call(&any, || {})())();
        pool.end();
    });
}

#[test]
fn a_sequence_keeps_its_order_between_workers() {
    explore_briefly(|_main, service, _| {
        let mut pool = ModelPool::asleep(&service, 2);
        let runner = pool.sequence.task_runner();
        numbered_tasks().take(2).map(|task| call(&runner, task)).for_each(|wait| wait());
        pool.end();
    });
}

/// The stalled poster may have the inbox, and then the first post goes to the overflow and gives the
/// sequence a second job.
#[test]
fn a_post_passes_a_stalled_one_and_stays_ahead_of_later_ones() {
    for_each_step(|step| {
        check(0, move || {
            with_loop(|_main, service, log| {
                let mut pool = ModelPool::unstarted(&service, 2);
                let (runner, poster) = (pool.sequence.task_runner(), pool.sequence.task_runner());
                let (mut tasks, fated) = (numbered_tasks(), log.fated_task());
                let stalled = step.stall(move || poster.post_task(fated).unwrap());
                runner.post_task(tasks.next().unwrap()).unwrap();
                stalled.finish();
                let wait = call(&runner, tasks.next().unwrap());
                pool.start();
                wait();
                pool.end();
                log.expect_fate(true);
            });
        });
    });
}

#[test]
fn a_post_that_meets_the_end_of_a_turn_gets_another() {
    explore(|_main, service, _| {
        let mut pool = ModelPool::unstarted(&service, 1);
        let (runner, mut tasks) = (pool.sequence.task_runner(), numbered_tasks());
        runner.post_task(tasks.next().unwrap()).unwrap();
        pool.start();
        call(&runner, tasks.next().unwrap())();
        pool.end();
    });
}

#[test]
fn a_second_job_does_not_give_a_sequence_a_second_worker() {
    explore_briefly(|_main, service, _| {
        let mut pool = ModelPool::unstarted(&service, 2);
        let (runner, mut tasks) = (pool.sequence.task_runner(), numbered_tasks());
        runner.post_task(tasks.next().unwrap()).unwrap();
        let wait = call(&runner, tasks.next().unwrap());
        pool.sequence.set_priority(crate::Priority::High);
        pool.start();
        wait();
        pool.end();
    });
}

#[test]
fn a_pause_holds_a_later_post_and_its_end_is_not_missed() {
    explore(|_main, service, log| {
        let mut pool = ModelPool::unstarted(&service, 1);
        let runner = pool.sequence.task_runner();
        runner.post_task(|| {}).unwrap();
        pool.start();
        let paused = pool.sequence.pause();
        let wait = call(&runner, log.task("ran"));
        log.note("resuming");
        drop(paused);
        wait();
        pool.end();
        log.expect(&["resuming", "ran"]);
    });
}

#[test]
fn a_post_that_races_a_pools_stop_is_refused_or_runs() {
    fn race(service: TaskRunner, log: Log, target: fn(&ModelPool) -> TaskRunner) {
        let mut pool = ModelPool::asleep(&service, 1);
        let (runner, task) = (target(&pool), log.fated_task());
        let poster = spawn_ahead(move || runner.post_task(task).is_ok());
        pool.stop();
        log.expect_fate(poster.join().unwrap());
    }
    explore_briefly(|_main, service, log| race(service, log, |pool| pool.any.clone()));
    explore_briefly(|_main, service, log| race(service, log, |pool| pool.sequence.task_runner()));
}

#[test]
fn a_stop_runs_a_paused_task_while_the_pause_ends() {
    explore_briefly(|_main, service, log| {
        let mut pool = ModelPool::unstarted(&service, 1);
        let paused = pool.sequence.pause();
        pool.sequence.task_runner().post_task(log.fated_task()).unwrap();
        let wait = call(&pool.any, || {});
        pool.start();
        wait();
        let resumer = spawn_ahead(move || drop(paused));
        pool.stop();
        log.expect_fate(true);
        resumer.join().unwrap();
    });
}

#[test]
fn a_stop_runs_a_due_task_that_another_thread_is_putting_in_line() {
    explore_briefly(|_main, service, log| {
        let mut pool = ModelPool::asleep(&service, 1);
        let (sequence, runner) = (pool.sequence.clone(), pool.sequence.task_runner());
        runner.task(log.fated_task()).at(runner.now()).post().unwrap();
        let changer = spawn_ahead(move || sequence.set_priority(crate::Priority::High));
        pool.stop();
        log.expect_fate(true);
        changer.join().unwrap();
    });
}

#[test]
fn a_sweep_of_cancelled_tasks_spares_one_that_is_being_posted() {
    explore_briefly(|_main, service, log| {
        let pool = ModelPool::unstarted(&service, 1);
        let (runner, poster) = (pool.sequence.task_runner(), pool.sequence.task_runner());
        let post = || runner.task(|| {}).post_cancelable().unwrap();
        // The next cancel sets off a sweep.
        (0..16).for_each(|_| assert!(post().cancel()));
        let (last, task) = (post(), log.fated_task());
        let poster = spawn(move || drop(poster.task(task).post_cancelable().unwrap()));
        assert!(last.cancel());
        poster.join().unwrap();
        log.expect(&[]);
        pool.sequence.close();
    });
}
