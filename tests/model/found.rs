//! Faults that random programs have found, each as the shortest program that shows it.

use std::sync::mpsc;

use message_loop::{MessageLoop, RunError, RunLoop};

#[test]
fn a_run_inside_a_teardown_runs_no_task() {
    struct RunsWhenDropped;

    impl Drop for RunsWhenDropped {
        fn drop(&mut self) {
            let result = RunLoop::new().allow_nested_tasks().run_until_idle();
            assert!(matches!(result, Err(RunError::Stopped)));
        }
    }

    let main = MessageLoop::new();
    let (runner, capture) = (main.task_runner(), RunsWhenDropped);
    let (log, ran) = mpsc::channel();
    runner.post_task(|| drop(capture)).unwrap();
    runner.post_task(move || log.send(()).unwrap()).unwrap();
    drop(main);
    assert_eq!(ran.iter().count(), 0);
}

#[test]
fn a_deferred_task_that_passes_barriers_keeps_its_place_among_the_held() {
    for (lifts, expected) in [(true, &["held", "passes"][..]), (false, &["passes"])] {
        let main = MessageLoop::new();
        let runner = main.task_runner();
        let (log, ran) = mpsc::channel();
        let logs = |name| {
            let log = log.clone();
            move || log.send(name).unwrap()
        };
        let (hand_over, barrier) = mpsc::channel();
        let nest = move || {
            RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
            barrier.try_iter().for_each(drop);
        };
        runner.post_task(nest).unwrap();
        let mut barrier = Some(runner.raise_barrier());
        hand_over.send(barrier.take_if(|_| lifts)).unwrap();
        runner.post_task(logs("held")).unwrap();
        runner.task(logs("passes")).non_nestable().pass_barriers().post().unwrap();
        RunLoop::new().run_until_idle().unwrap();
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), expected);
    }
}
