use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, Once};
use std::thread;
use std::time::Instant;

use message_loop::{LoopOptions, Priority, TaskRunner, ThreadPool};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Level, Span, Subscriber, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

/// What a subscriber has learnt of a span.
#[derive(Clone, Debug)]
struct Seen {
    name: &'static str,
    level: Level,
    fields: BTreeMap<&'static str, String>,
    parent: Option<Shared>,
    follows: Vec<Shared>,
    closed: bool,
}

type Shared = Arc<Mutex<Seen>>;

fn read(span: &Shared) -> Seen {
    span.lock().unwrap().clone()
}

/// Keeps a [`Seen`] in each span.
struct Recorder;

fn shared<S: for<'a> LookupSpan<'a> + Subscriber>(id: &Id, context: &Context<S>) -> Shared {
    context.span(id).unwrap().extensions().get::<Shared>().unwrap().clone()
}

impl<S: for<'a> LookupSpan<'a> + Subscriber> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<S>) {
        let span = context.span(id).unwrap();
        let seen = Seen {
            name: span.name(),
            level: *span.metadata().level(),
            fields: BTreeMap::new(),
            parent: span.parent().map(|parent| shared(&parent.id(), &context)),
            follows: Vec::new(),
            closed: false,
        };
        span.extensions_mut().insert(Shared::new(seen.into()));
        self.on_record(id, &Record::new(attributes.values()), context.clone());
    }

    fn on_record(&self, id: &Id, values: &Record, context: Context<S>) {
        let span = shared(id, &context);
        values.record(&mut |field: &Field, value: &dyn Debug| {
            span.lock().unwrap().fields.insert(field.name(), format!("{value:?}"));
        });
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, context: Context<S>) {
        shared(id, &context).lock().unwrap().follows.push(shared(follows, &context));
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        shared(&id, &context).lock().unwrap().closed = true;
    }
}

fn on() -> LoopOptions {
    static INSTALL: Once = Once::new();
    let install = || tracing::subscriber::set_global_default(Registry::default().with(Recorder));
    INSTALL.call_once(|| install().unwrap());
    LoopOptions::new().task_spans(true)
}

fn current() -> Option<Shared> {
    Span::current().with_subscriber(|(id, dispatch)| {
        let span = dispatch.downcast_ref::<Registry>().unwrap().span(id).unwrap();
        span.extensions().get::<Shared>().unwrap().clone()
    })
}

fn span_of_a_task(runner: &TaskRunner) -> Option<Shared> {
    runner.task(current).call().unwrap().wait().unwrap()
}

/// The span in which `task` was posted.
#[track_caller]
fn poster(task: &Shared) -> Option<Shared> {
    let task = read(task);
    let [post] = &task.follows[..] else { panic!("{task:?}") };
    let post = read(post);
    assert_eq!((post.name, &post.fields["origin"]), ("post", &task.fields["origin"]));
    post.parent
}

#[test]
fn a_task_runs_in_a_span_with_its_origin_thread_priority_and_wait() {
    let (worker, start) = (spawn(ODD_NAME, on()), Instant::now());
    let runner = worker.task_runner();
    let barrier = runner.raise_barrier();
    let (origin, call) = at!(runner.task(current).priority(Priority::Idle).call().unwrap());
    nap();
    drop(barrier);
    let span = read(&call.wait().unwrap().unwrap());
    assert_eq!((span.name, span.level, span.fields.len()), ("task", Level::INFO, 4));
    assert!(span.fields["origin"].starts_with(&printed(origin)), "{span:?}");
    assert_eq!(span.fields["thread"], format!("{ODD_NAME:?}"));
    assert_eq!(span.fields["priority"], "Idle");
    let queued = span.fields["queued_us"].parse().unwrap();
    assert!((NAP.as_micros()..=start.elapsed().as_micros()).contains(&queued), "{span:?}");
}

#[test]
fn there_are_none_unless_they_are_on() {
    let _ = on();
    let worker = spawn("worker", LoopOptions::new().task_backtraces(true));
    assert!(span_of_a_task(&worker.task_runner()).is_none());
}

#[test]
fn a_task_is_linked_to_its_poster_across_threads_and_has_no_parent() {
    let (first, second) = (spawn("first", on()), spawn("second", on()));
    let runner = second.task_runner();
    let relay = move || (current().unwrap(), span_of_a_task(&runner).unwrap());
    let call = info_span!("request").in_scope(|| first.task_runner().task(relay).call().unwrap());
    let (outer, inner) = call.wait().unwrap();
    assert!(Arc::ptr_eq(&poster(&inner).unwrap(), &outer));
    assert_eq!(read(&poster(&outer).unwrap()).name, "request");
    assert!(read(&outer).parent.is_none() && read(&inner).parent.is_none());
    assert!(poster(&span_of_a_task(&first.task_runner()).unwrap()).is_none());
}

#[test]
fn a_nested_task_is_no_child_of_the_outer_one() {
    let (main, (report, seen)) = (main_loop(on()), reports());
    main.task_runner().post_task(run_nested_tasks).unwrap();
    main.task_runner().post_task(move || report(&current())).unwrap();
    run_until_idle();
    assert!(read(&next(&seen).unwrap()).parent.is_none());
}

#[test]
fn a_waiting_task_does_not_keep_its_posters_span_open() {
    let main = main_loop(on());
    let request = info_span!("request").in_scope(|| {
        main.task_runner().post_delayed_task(HOUR, || {}).unwrap();
        current().unwrap()
    });
    assert!(read(&request).closed);
}

#[test]
fn a_task_whose_poster_has_no_subscriber_has_a_span_too() {
    let worker = spawn("worker", on());
    let unseen = tracing::subscriber::NoSubscriber::new();
    let span = tracing::subscriber::with_default(unseen, || span_of_a_task(&worker.task_runner()));
    assert!(read(&span.unwrap()).follows.is_empty());
}

#[test]
fn a_span_closes_with_its_task_even_by_a_panic() {
    let (worker, (report, seen)) = (spawn("worker", on()), reports());
    let fail = move || {
        report(&current());
        panic!("boom");
    };
    worker.task_runner().post_task(fail).unwrap();
    worker.task_runner().flush().unwrap();
    assert!(read(&next(&seen).unwrap()).closed);
    worker.stop().unwrap_err();
}

#[test]
fn a_callback_that_was_never_posted_has_a_span_too() {
    let (main, (report, seen)) = (main_loop(on()), reports());
    let once = move || {
        report(&current());
        std::ops::ControlFlow::Break(())
    };
    let (origin, _idle) = at!(main.local_runner().on_idle(once));
    let run = message_loop::RunLoop::new();
    let quit = run.quit_handle();
    let waiter = thread::spawn(move || (next(&seen), quit.quit()).0);
    run.run().unwrap();
    let span = read(&waiter.join().unwrap().unwrap());
    assert!(span.fields["origin"].starts_with(&printed(origin)) && span.follows.is_empty());
}

#[test]
fn a_pools_task_and_a_sequences_follow_from_their_posts() {
    let pool = ThreadPool::builder("pool").workers(1).options(on()).spawn().unwrap();
    let sequence = pool.runner().sequence().task_runner();
    let both = pool.runner().task(move || (current(), span_of_a_task(&sequence))).call();
    let (outer, inner) = both.unwrap().wait().unwrap();
    let (outer, inner) = (outer.unwrap(), inner.unwrap());
    assert_eq!(read(&outer).fields["thread"], format!("{:?}", "pool-0"));
    assert!(Arc::ptr_eq(&poster(&inner).unwrap(), &outer));
}
