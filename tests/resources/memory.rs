//! What has finished, been cancelled or been removed gives its memory back.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use allocation_counter::measure;
use message_loop::testing::MockClock;
use message_loop::{
    DefaultPump, Handler, JoinHandle, LocalRunner, LoopOptions, MessageLoop, Observer, RunLoop,
    TaskGroup, TaskRunner, Thread, ThreadBound, sleep, timeout,
};

use crate::common::{HOUR, elsewhere, occupy, run_here};
use crate::{MS, carrying, run_until_idle};

const BURST: usize = 200_000;
/// A few spare buffers. A burst takes over 5 MB.
const BYTES_AT_REST: i64 = 600_000;

/// Runs until the loop has slept once.
fn rest(local: &LocalRunner) {
    local
        .block_on(async {
            // The first may already be due when the loop gets to it.
            for _ in 0..2 {
                sleep(5 * MS).await;
            }
        })
        .unwrap();
}

/// `burst` must take much memory, and leave little once the loop has rested.
#[track_caller]
fn assert_memory_returns<Kept>(burst: impl FnOnce(&LocalRunner) -> Kept) {
    let main = MessageLoop::new();
    let local = main.local_runner();
    let mut kept = None;
    let counted = measure(|| {
        kept = Some(burst(&local));
        run_until_idle();
        rest(&local);
    });
    assert!(counted.bytes_max > 4_000_000, "the burst took only {} bytes", counted.bytes_max);
    assert!(counted.bytes_current < BYTES_AT_REST, "{} bytes remain", counted.bytes_current);
}

#[test]
fn memory_returns_after_a_burst_of_tasks() {
    assert_memory_returns(|local| (0..BURST).for_each(|_| local.post_task(|| {}).unwrap()));
}

#[test]
fn memory_returns_after_a_barrier_and_a_nested_run() {
    assert_memory_returns(|local| {
        let barrier = local.raise_barrier();
        let nest = || RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
        local.post_task(nest).unwrap();
        (0..BURST).for_each(|_| local.post_non_nestable_task(|| {}).unwrap());
        run_until_idle();
        drop(barrier);
    });
}

#[test]
fn memory_returns_after_a_burst_of_timers_even_if_the_last_stays() {
    assert_memory_returns(|local| {
        let now = local.now();
        (0..BURST as u32)
            .for_each(|n| local.task(|| {}).at(now + n * MS / 100_000).post().unwrap());
        local.post_delayed_task(HOUR, || {}).unwrap();
    });
}

#[test]
fn memory_returns_after_a_burst_of_messages_replies_and_futures() {
    assert_memory_returns(|local| {
        let (handler, runner) = (local.handler(|_: u64, _| {}), local.task_runner());
        for n in 0..BURST as u64 / 4 {
            handler.send(n).unwrap();
            handler.message(n).key(n).send().unwrap();
            runner.task(|| {}).reply(|_| {}).post().unwrap();
            local.spawn_local(futures_lite::future::yield_now()).unwrap();
        }
        handler
    });
}

#[test]
fn cancelled_tasks_do_not_pile_up_in_a_loop_that_never_runs() {
    let main = MessageLoop::new();
    let (local, runner) = (main.local_runner(), main.task_runner());
    let handler = local.handler(|(), _| {});
    let counted = measure(|| {
        for delay in [Duration::ZERO, HOUR].into_iter().cycle().take(BURST) {
            assert!(runner.task(|| {}).delay(delay).post_cancelable().unwrap().cancel());
            assert!(local.task(|| {}).delay(delay).post_cancelable().unwrap().cancel());
            handler.message(()).delay(delay).key(0).send().unwrap();
        }
    });
    assert!(counted.bytes_max < 1_000_000, "they took {} bytes", counted.bytes_max);
}

#[test]
fn cancelled_tasks_do_not_pile_up_for_a_thread_that_is_stuck() {
    let worker = Thread::spawn("stuck").unwrap();
    let (runner, _stuck) = (worker.task_runner(), occupy(&worker.task_runner()));
    let post_and_cancel = |_| runner.task(|| {}).post_cancelable().unwrap().cancel();
    let counted = measure(|| assert!((0..BURST).all(post_and_cancel)));
    assert!(counted.bytes_max < 1_000_000, "they took {} bytes", counted.bytes_max);
}

#[test]
fn a_long_lived_group_forgets_its_finished_tasks() {
    let clock = MockClock::new();
    let main = MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().mock_clock(&clock));
    let (local, group, runs) = (main.local_runner(), TaskGroup::new(), Arc::new(()));
    let counted = measure(|| {
        for _ in 0..1_000 {
            for run in std::iter::repeat_n(&runs, 100).cloned() {
                local.task(|| drop(run)).delay(MS).post_in(&group).unwrap();
            }
            clock.fast_forward(MS);
        }
    });
    assert_eq!(Arc::strong_count(&runs), 1);
    assert!(counted.bytes_max < 300_000, "it took {} bytes", counted.bytes_max);
}

/// Makes `count` things, and gives the one made last. The others are dropped once the loop is idle.
fn keeping_the_last<T>(count: usize, make: impl FnMut(usize) -> T) -> Option<T> {
    let mut all: Vec<T> = (0..count).map(make).collect();
    run_until_idle();
    all.pop()
}

type Message = [u8; 120];

/// A burst of messages to a handler that stays, and that then sends itself one more.
#[track_caller]
fn assert_handler_returns_memory(burst: impl FnOnce(&Handler<Message>, std::ops::Range<u64>)) {
    assert_memory_returns(|local| {
        let mut one_more = Some([0; 120]);
        let handler = local.handler(move |_, handler| {
            one_more.take().into_iter().for_each(|message| handler.send(message).unwrap());
        });
        burst(&handler, 0..BURST as u64 / 4);
        handler
    });
}

#[test]
fn memory_returns_after_a_burst_of_plain_messages_that_one_more_follows() {
    assert_handler_returns_memory(|handler, all| all.for_each(|_| handler.send([0; 120]).unwrap()));
}

#[test]
fn memory_returns_after_keyed_delayed_and_front_messages_even_if_one_stays() {
    assert_handler_returns_memory(|handler, all| {
        handler.message([0; 120]).delay(HOUR).key(u64::MAX).send().unwrap();
        for key in all {
            handler.message([0; 120]).key(key / 2).send().unwrap();
            handler.send_delayed(Duration::from_nanos(1), [0; 120]).unwrap();
            handler.message([0; 120]).at_front().send().unwrap();
        }
    });
}

#[test]
fn memory_returns_after_messages_are_removed() {
    assert_handler_returns_memory(|handler, all| {
        all.clone().for_each(|key| handler.message([0; 120]).delay(HOUR).key(key).send().unwrap());
        all.clone().for_each(|_| handler.send_delayed(HOUR, [1; 120]).unwrap());
        run_until_idle();
        all.clone().for_each(|_| handler.send([1; 120]).unwrap());
        assert_eq!(handler.remove(|message| message[0] == 1), 2 * all.clone().count());
        all.for_each(|key| assert!(handler.remove_key(key).is_some()));
    });
}

#[test]
fn memory_returns_after_messages_have_waited_for_their_callback() {
    assert_memory_returns(|local| {
        let handler = local.handler(|number, _| (number == 0).then(run_here).unwrap_or(()));
        (0..BURST).for_each(|number| handler.send(number).unwrap());
        handler
    });
}

#[test]
fn memory_returns_after_many_handlers_even_if_the_last_stays() {
    assert_memory_returns(|local| keeping_the_last(BURST / 4, |_| local.handler(|(), _| {})));
}

#[test]
fn memory_returns_after_many_channels_even_if_the_last_stays() {
    assert_memory_returns(|local| keeping_the_last(BURST / 4, |_| local.channel(1, |()| {})));
}

#[test]
fn a_channel_keeps_only_its_buffer_after_a_burst() {
    let main = MessageLoop::new();
    let sender = main.local_runner().channel(BURST, |_: usize| {});
    let counted = measure(|| {
        (0..BURST).for_each(|number| sender.try_send(number).unwrap());
        rest(&main.local_runner());
    });
    assert!(counted.bytes_current < BYTES_AT_REST, "{counted:?}");
}

#[test]
fn memory_returns_after_detached_timers_have_fired() {
    assert_memory_returns(|local| {
        for _ in 0..BURST / 4 {
            let timer = local.timer(|_| {});
            timer.start(Duration::ZERO);
            timer.detach();
        }
    });
}

#[test]
fn memory_returns_after_timers_are_dropped_even_if_the_last_stays() {
    assert_memory_returns(|local| {
        keeping_the_last(BURST / 2, |_| {
            let timer = local.timer(|_| {});
            timer.start_repeating(HOUR);
            timer
        })
    });
}

#[test]
fn memory_returns_after_timeouts_are_cancelled_behind_one_that_stays() {
    assert_memory_returns(|local| {
        let runner = local.task_runner();
        let post = |_| runner.task(carrying::<100>()).delay(HOUR).post_cancelable().unwrap();
        let timeouts: Vec<_> = (0..BURST / 2).map(post).collect();
        rest(local);
        assert!(timeouts[1..].iter().all(|timeout| timeout.cancel()));
    });
}

#[test]
fn memory_returns_after_large_replies_have_run_or_been_cancelled() {
    assert_memory_returns(|local| {
        let runner = local.task_runner();
        let post = |_| {
            let reply = carrying::<4096>();
            runner.task(|| {}).reply(|_| reply()).post_cancelable().unwrap()
        };
        let replies: Vec<_> = (0..BURST / 20).map(post).collect();
        assert!(replies.iter().step_by(2).all(|reply| reply.cancel()));
    });
}

#[test]
fn memory_returns_after_calls_even_if_the_last_result_is_never_taken() {
    assert_memory_returns(|local| {
        let runner = local.task_runner();
        keeping_the_last(BURST / 4, |_| runner.task(|| [0_u8; 256]).call().unwrap())
    });
}

#[test]
fn memory_returns_after_futures_are_cancelled_or_beat_their_timeouts() {
    assert_memory_returns(|local| {
        for _ in 0..BURST / 8 {
            local.spawn_local(timeout(HOUR, futures_lite::future::yield_now())).unwrap();
        }
        let spawn = |_| local.spawn_local(sleep(HOUR)).unwrap();
        let sleepers: Vec<_> = (0..BURST / 8).map(spawn).collect();
        run_until_idle();
        sleepers.into_iter().for_each(JoinHandle::cancel);
    });
}

#[test]
fn memory_returns_after_a_group_is_dropped() {
    assert_memory_returns(|local| {
        let (group, runner) = (TaskGroup::new(), local.task_runner());
        for _ in 0..BURST / 4 {
            local.task(|| {}).delay(HOUR).post_in(&group).unwrap();
            runner.task(|| {}).delay(HOUR).reply(|_| {}).post_in(&group).unwrap();
        }
        run_until_idle();
    });
}

#[test]
fn memory_returns_after_a_burst_in_a_group_that_lives_on() {
    let posts: [fn(&LocalRunner, &TaskRunner, &TaskGroup) -> _; _] = [
        |local, _, group| local.task(|| {}).post_in(group),
        |_, runner, group| runner.task(|| {}).post_in(group),
        |_, runner, group| runner.task(|| {}).reply(|_| {}).post_in(group),
    ];
    for post in posts {
        assert_memory_returns(|local| {
            let (group, runner) = (TaskGroup::new(), local.task_runner());
            local.task(|| {}).delay(HOUR).post_in(&group).unwrap();
            (0..BURST / 2).for_each(|_| post(local, &runner, &group).unwrap());
            group
        });
    }
}

#[test]
fn memory_returns_after_bound_values_and_their_calls_even_if_the_last_stays() {
    assert_memory_returns(|local| {
        let runner = local.task_runner();
        keeping_the_last(BURST / 4, |number| {
            let bound = ThreadBound::new(&runner, move || number).unwrap();
            bound.call(|number| *number).unwrap();
            bound
        })
    });
}

#[test]
fn memory_returns_after_idle_handlers_end_or_are_dropped() {
    assert_memory_returns(|local| {
        (0..BURST / 4).for_each(|_| local.on_idle(|| ControlFlow::Break(())).detach());
        keeping_the_last(BURST / 4, |_| local.on_idle(|| ControlFlow::Continue(())))
    });
}

#[test]
fn memory_returns_after_observers_are_dropped() {
    struct Silent;
    impl Observer for Silent {}
    assert_memory_returns(|local| keeping_the_last(BURST / 2, |_| local.observe(Silent)));
}

#[test]
fn memory_returns_after_barriers_are_lifted() {
    assert_memory_returns(|local| drop(keeping_the_last(BURST / 2, |_| local.raise_barrier())));
}

#[test]
fn memory_returns_after_a_burst_from_another_thread() {
    let main = MessageLoop::new();
    let (local, runner) = (main.local_runner(), main.task_runner());
    let handler = local.handler(|_: Message, _| {});
    let post = |_| {
        runner.post_task(carrying::<100>()).unwrap();
        runner.post_delayed_task(Duration::from_nanos(1), carrying::<100>()).unwrap();
        runner.task(carrying::<100>()).post_cancelable().unwrap();
        handler.send([0; 120]).unwrap();
    };
    let taken = elsewhere(|| measure(|| (0..BURST / 4).for_each(post))).bytes_current;
    let left = taken + measure(|| rest(&local)).bytes_current;
    // It has used twice as many queues, and each keeps its spare buffers.
    assert!(taken > 4_000_000 && left < 2 * BYTES_AT_REST, "{left} of {taken} bytes remain");
}

#[test]
fn removed_messages_do_not_pile_up_behind_a_barrier() {
    let main = MessageLoop::new();
    let local = main.local_runner();
    let (handler, _barrier) = (local.handler(|(), _| {}), local.raise_barrier());
    let counted = measure(|| {
        for _ in 0..100 {
            (0..BURST / 100).for_each(|_| handler.send(()).unwrap());
            assert_eq!(handler.remove(|()| true), BURST / 100);
            run_until_idle();
        }
    });
    assert!(counted.bytes_max < 2_000_000, "they took {} bytes", counted.bytes_max);
}
