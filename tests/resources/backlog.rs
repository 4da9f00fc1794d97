//! The backlog limit counts what the library allocates, to within a factor of two.

use std::time::Duration;

use allocation_counter::measure;
use message_loop::{
    DefaultPump, LocalRunner, LoopOptions, MessageLoop, PostError, TaskGroup, TaskRunner,
    ThreadBound,
};

use crate::common::{HOUR, elsewhere};
use crate::{carrying, run_until_idle};

const LIMIT: usize = 1 << 20;

/// Hands over one piece of work. It is given the piece's number, and a group of the poster's.
type Post = Box<dyn Fn(u64, &TaskGroup) -> Result<(), PostError> + Sync>;
type Way = (&'static str, fn(&LocalRunner) -> Post);

fn with_runner<T: 'static>(
    local: &LocalRunner,
    post: fn(&TaskRunner, &TaskGroup) -> Result<T, PostError>,
) -> Post {
    let runner = local.task_runner();
    Box::new(move |_, group| post(&runner, group).map(drop))
}

fn with_local<T: 'static>(post: fn(LocalRunner, &TaskGroup) -> Result<T, PostError>) -> Post {
    Box::new(move |_, group| post(LocalRunner::current().unwrap(), group).map(drop))
}

fn messages<const BYTES: usize>(local: &LocalRunner, delay: Duration, keyed: bool) -> Post {
    let handler = local.handler(|_: [u8; BYTES], _| {});
    Box::new(move |number, _| match handler.message([0; BYTES]).delay(delay) {
        message if keyed => message.key(number).send(),
        message => message.send(),
    })
}

fn plain_messages<const BYTES: usize>(local: &LocalRunner) -> Post {
    let handler = local.handler(|_: [u8; BYTES], _| {});
    Box::new(move |_, _| handler.send([0; BYTES]))
}

fn ways_from_any_thread<const BYTES: usize>() -> Vec<Way> {
    vec![
        ("task", |it| with_runner(it, |to, _| to.post_task(carrying::<BYTES>()))),
        ("delayed", |it| with_runner(it, |to, _| to.post_delayed_task(HOUR, carrying::<BYTES>()))),
        ("cancelable", |it| {
            with_runner(it, |to, _| to.task(carrying::<BYTES>()).post_cancelable())
        }),
        ("in a group", |it| {
            with_runner(it, |to, group| to.task(carrying::<BYTES>()).post_in(group))
        }),
        ("call", |it| with_runner(it, |to, _| to.task(|| [0_u8; BYTES]).call())),
        ("future", |it| with_runner(it, |to, _| to.spawn(std::future::ready([0_u8; BYTES])))),
        ("reply", |it| with_runner(it, |to, _| to.task(|| {}).reply(reply::<BYTES>()).post())),
        ("reply in a group", |it| {
            with_runner(it, |to, group| to.task(|| {}).reply(reply::<BYTES>()).post_in(group))
        }),
        ("message", plain_messages::<BYTES>),
        ("keyed message", |it| messages::<BYTES>(it, Duration::ZERO, true)),
        ("delayed message", |it| messages::<BYTES>(it, HOUR, false)),
        ("front message", |it| {
            let handler = it.handler(|_: [u8; BYTES], _| {});
            Box::new(move |_, _| handler.message([0; BYTES]).at_front().send())
        }),
        ("bound value", |it| {
            with_runner(it, |to, _| ThreadBound::new(to, carrying::<BYTES>()).map(drop))
        }),
        ("bound call", |it| {
            let bound = ThreadBound::new(&it.task_runner(), || ()).unwrap();
            Box::new(move |_, _| bound.call(|()| [0_u8; BYTES]).map(drop))
        }),
    ]
}

fn local_ways<const BYTES: usize>() -> Vec<Way> {
    vec![
        ("local cancelable", |_| {
            with_local(|to, _| to.task(carrying::<BYTES>()).post_cancelable())
        }),
        ("local future", |_| with_local(|to, _| to.spawn_local(std::future::ready([0_u8; BYTES])))),
        ("local delayed in a group", |_| {
            with_local(|to, group| to.task(carrying::<BYTES>()).delay(HOUR).post_in(group))
        }),
    ]
}

fn reply<const BYTES: usize>() -> impl FnOnce(Result<(), message_loop::TaskError>) {
    let task = carrying::<BYTES>();
    move |_| task()
}

/// The bytes that this thread has allocated by the time that a post is refused.
fn bytes_when_full(post: &Post, mut now_and_then: impl FnMut()) -> i64 {
    let group = TaskGroup::new();
    let post = |number| {
        if number % 100 == 99 {
            now_and_then();
        }
        post(number, &group).err()
    };
    let fill = || assert_eq!((0..LIMIT as u64 / 8).find_map(post), Some(PostError::Full));
    measure(fill).bytes_current
}

#[track_caller]
fn assert_counted(options: LoopOptions, ways: Vec<Way>, fill: fn(&LocalRunner, &Post) -> i64) {
    let ratio = |(name, way): Way| {
        let options = options.clone().backlog_limit(LIMIT);
        let local = &MessageLoop::with_options(DefaultPump::new(), options);
        (name, fill(&local.local_runner(), &way(&local.local_runner())) as f64 / LIMIT as f64)
    };
    let ratios: Vec<_> = ways.into_iter().map(ratio).collect();
    let is_close = ratios.iter().all(|(_, ratio)| (0.4..2.0).contains(ratio));
    assert!(is_close, "memory over the limit: {ratios:.2?}");
}

/// With no captures, with some that are not stored inline, and with large ones.
fn in_three_sizes() -> Vec<Way> {
    [ways_from_any_thread::<0>(), ways_from_any_thread::<40>(), ways_from_any_thread::<3000>()]
        .concat()
}

fn with_local_ways() -> Vec<Way> {
    [in_three_sizes(), local_ways::<0>(), local_ways::<40>(), local_ways::<3000>()].concat()
}

#[test]
fn it_counts_all_work_from_the_loops_thread() {
    assert_counted(LoopOptions::new(), with_local_ways(), |_, post| bytes_when_full(post, || {}));
}

#[test]
fn it_counts_all_work_from_another_thread() {
    assert_counted(LoopOptions::new(), in_three_sizes(), |_, post| {
        elsewhere(|| {
            let _home_of_replies = MessageLoop::new();
            bytes_when_full(post, || {})
        })
    });
}

#[test]
fn it_counts_all_work_that_a_running_loop_holds_behind_a_barrier() {
    let mut ways = with_local_ways();
    ways.retain(|(name, _)| *name != "front message");
    assert_counted(LoopOptions::new(), ways, |local, post| {
        let _barrier = local.raise_barrier();
        bytes_when_full(post, run_until_idle)
    });
}

#[test]
fn it_counts_what_diagnostics_add_to_a_task() {
    let options = LoopOptions::new().task_spans(true).task_backtraces(true);
    let ways = [ways_from_any_thread::<0>(), local_ways::<0>()].concat();
    assert_counted(options, ways, |_, post| bytes_when_full(post, || {}));
}

#[test]
fn handlers_with_nothing_pending_take_up_none_of_it() {
    let main =
        MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().backlog_limit(LIMIT));
    let used_once = |_| {
        let handler = main.local_runner().handler(|_: u64, _| {});
        (0..40).for_each(|n| handler.send(n).and(handler.message(n).key(n).send()).unwrap());
        run_until_idle();
        handler
    };
    let _handlers: Vec<_> = (0..500).map(used_once).collect();
    let room = (0..LIMIT).take_while(|_| main.task_runner().post_task(|| {}).is_ok()).count();
    assert!(room > LIMIT / 64 * 9 / 10, "there was room for {room} tasks");
}
