//! A sequence among the other tasks of its loop.

use message_loop::{MessageLoop, PendingReason, Priority, RunLoop, TaskRunner};

use crate::common::{Log, elsewhere, local, run_here};

#[test]
fn its_tasks_take_their_places_in_the_loops_one_order() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let (plain, [one, other]) =
        (main.task_runner(), [(); 2].map(|()| local().sequence().task_runner()));
    one.post_task(log.task("1")).unwrap();
    plain.post_task(log.task("2")).unwrap();
    elsewhere(|| other.post_task(log.task("3")).unwrap());
    one.post_task(log.task("4")).unwrap();
    let run = RunLoop::new();
    let quit = run.quit_handle();
    elsewhere(|| quit.quit());
    one.post_task(log.task("after the quit")).unwrap();
    run.run().unwrap();
    log.expect(&["1", "2", "3", "4"]);
}

#[test]
fn the_current_runner_stays_the_loop() {
    let main = MessageLoop::new();
    let runner = local().sequence().task_runner();
    let current = runner.task(TaskRunner::current).call().unwrap();
    run_here();
    assert_eq!(current.wait().unwrap(), Some(main.task_runner()));
    assert!(runner.is_current() && runner != main.task_runner());
}

#[test]
fn a_run_nested_in_one_of_its_tasks_starts_no_other() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let runner = local().sequence().task_runner();
    runner.post_task(move || (run_here(), log.push("outer ends")).0).unwrap();
    runner.post_task(log.task("second")).unwrap();
    main.task_runner().post_task(log.task("the loop's")).unwrap();
    run_here();
    log.expect(&["the loop's", "outer ends", "second"]);
}

#[test]
fn resumed_tasks_run_before_later_ones_and_promoted_ones_behind_earlier_ones() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let (plain, sequence) = (main.task_runner(), local().sequence());
    let paused = sequence.pause();
    sequence.task_runner().post_task(log.task("1")).unwrap();
    run_here();
    assert_eq!(local().pending().tasks()[0].reason, PendingReason::Paused);
    plain.post_task(log.task("2")).unwrap();
    drop(paused);
    run_here();
    log.expect(&["1", "2"]);

    sequence.set_priority(Priority::Idle);
    plain.post_task(log.task("1")).unwrap();
    sequence.task_runner().post_task(log.task("2")).unwrap();
    plain.post_task(log.task("3")).unwrap();
    assert_eq!(local().pending().tasks()[2].priority, Priority::Idle);
    sequence.set_priority(Priority::Normal);
    run_here();
    log.expect(&["1", "2", "3"]);
}

#[test]
fn many_paused_sequences_resume_in_the_order_of_their_tasks() {
    let (_main, log) = (MessageLoop::new(), Log::new());
    let sequences: Vec<_> = (0..30_000).map(|_| local().sequence()).collect();
    let mut pauses: Vec<_> = sequences.iter().map(|sequence| sequence.pause()).collect();
    for (number, sequence) in sequences.iter().enumerate() {
        sequence.task_runner().post_task(move || log.push(number)).unwrap();
    }
    run_here();
    log.expect(&[]);
    pauses.reverse();
    drop(pauses);
    run_here();
    assert!(log.take().into_iter().eq((0..30_000).map(|number| number.to_string())));
}

#[test]
fn its_tasks_keep_their_places_through_changes_of_priority() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let (plain, sequence) = (main.task_runner(), local().sequence());
    sequence.task_runner().post_task(log.task("1")).unwrap();
    plain.post_task(log.task("2")).unwrap();
    sequence.task_runner().post_task(log.task("3")).unwrap();
    for priority in [Priority::Idle, Priority::Normal, Priority::High, Priority::Normal] {
        sequence.set_priority(priority);
        // The loop follows the change as it makes the list.
        assert_eq!(local().pending().tasks().len(), 3);
    }
    run_here();
    log.expect(&["1", "2", "3"]);
}

#[test]
fn a_promoted_timeout_stays_behind_an_earlier_result() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let (plain, sequence) = (main.task_runner(), local().sequence());
    sequence.set_priority(Priority::Idle);
    sequence.task_runner().task(log.task("timeout")).at(plain.now()).post().unwrap();
    plain
        .task(move || sequence.set_priority(Priority::Normal))
        .priority(Priority::High)
        .post()
        .unwrap();
    plain.post_task(log.task("result")).unwrap();
    run_here();
    log.expect(&["result", "timeout"]);
}

#[test]
fn the_listing_tells_of_a_pause_before_the_task_has_had_its_turn() {
    let _main = MessageLoop::new();
    let sequence = local().sequence();
    let _paused = sequence.pause();
    sequence.task_runner().post_task(|| {}).unwrap();
    assert_eq!(local().pending().tasks()[0].reason, PendingReason::Paused);
}

#[test]
fn a_post_to_an_urgent_sequence_overtakes_the_tasks_in_line() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let (plain, sequence) = (main.task_runner(), local().sequence());
    let urgent = sequence.task_runner();
    plain.post_task(move || urgent.post_task(log.task("urgent")).unwrap()).unwrap();
    plain.post_task(log.task("plain")).unwrap();
    sequence.set_priority(Priority::High);
    run_here();
    log.expect(&["urgent", "plain"]);
}

/// If each pick searched the sequences that are held, this would take minutes.
#[test]
fn many_sequences_behind_a_barrier_do_not_slow_the_tasks_that_pass_it() {
    let (main, log) = (MessageLoop::new(), Log::new());
    let barrier = main.task_runner().raise_barrier();
    for sequence in (0..30_000).map(|_| local().sequence()) {
        sequence.task_runner().post_task(log.task("held")).unwrap();
        run_here();
        sequence.set_priority(Priority::High);
        local().task(log.task("passes")).pass_barriers().post().unwrap();
        run_here();
        log.expect(&["passes"]);
    }
    drop(barrier);
    run_here();
    assert_eq!(log.take().len(), 30_000);
}
