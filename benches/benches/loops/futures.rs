//! Futures on one thread: spawning them, and waking them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Instant;

use futures_lite::future::{block_on, yield_now};
use message_loop::MessageLoop;
use message_loop_benches::{Row, Sample};

use crate::loops::{OurPump, consume, on_our_pumps};

const OPERATIONS: usize = 200_000;
const BATCH: usize = 100;

#[derive(Clone, Copy)]
enum Workload {
    /// Futures that complete at once, spawned in batches.
    Spawn,
    /// Two futures that wake each other in turn.
    Wake,
}

pub fn rows() -> Vec<Row> {
    let row = |name, workload, goal| {
        on_our_pumps!(Row::new(name, "ns").goal(goal), ours, workload)
            .peer("tokio", move || tokio(workload))
            .peer("calloop", move || calloop(workload))
            .peer("async-executor", move || async_executor(workload))
    };
    vec![row("future, spawn", Workload::Spawn, 2.0), row("future, wake", Workload::Wake, 1.5)]
}

/// What both workloads count down, and the wakers of whoever waits for that.
#[derive(Default)]
struct Shared {
    left: Cell<usize>,
    main: RefCell<Option<Waker>>,
    partner: RefCell<Option<Waker>>,
}

impl Shared {
    fn count(&self) {
        self.left.set(self.left.get().saturating_sub(1));
        if self.left.get() == 0 {
            self.main.take().into_iter().for_each(Waker::wake);
        }
    }

    async fn all_counted(&self) {
        poll_fn(|context| {
            self.main.replace(Some(context.waker().clone()));
            if self.left.get() == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

async fn job(shared: Rc<Shared>, workload: Workload) {
    poll_fn(|context| {
        consume(1);
        shared.count();
        if let Workload::Wake = workload {
            shared.partner.replace(Some(context.waker().clone())).into_iter().for_each(Waker::wake);
            if shared.left.get() > 0 {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    })
    .await;
}

async fn measure(workload: Workload, spawn: impl Fn(Rc<Shared>, Workload)) -> Sample {
    let (rounds, jobs) = match workload {
        Workload::Spawn => (OPERATIONS / BATCH, BATCH),
        Workload::Wake => (1, 2),
    };
    let shared = Rc::new(Shared::default());
    yield_now().await;
    let start = Instant::now();
    for _ in 0..rounds {
        shared.left.set(OPERATIONS / rounds);
        (0..jobs).for_each(|_| spawn(Rc::clone(&shared), workload));
        shared.all_counted().await;
    }
    Sample::per(start.elapsed(), OPERATIONS)
}

fn ours<P: OurPump>(workload: Workload) -> Sample {
    let main = MessageLoop::with_pump(P::make().unwrap());
    let local = main.local_runner();
    let spawn = |shared, workload| drop(local.spawn_local(job(shared, workload)).unwrap());
    local.block_on(measure(workload, spawn)).unwrap()
}

fn tokio(workload: Workload) -> Sample {
    let runtime =
        tokio::runtime::Builder::new_current_thread().build_local(Default::default()).unwrap();
    runtime.block_on(measure(workload, |shared, workload| {
        drop(runtime.spawn_local(job(shared, workload)))
    }))
}

fn async_executor(workload: Workload) -> Sample {
    let executor = async_executor::LocalExecutor::new();
    block_on(
        executor.run(measure(workload, |shared, workload| {
            executor.spawn(job(shared, workload)).detach()
        })),
    )
}

fn calloop(workload: Workload) -> Sample {
    let mut event_loop = calloop::EventLoop::<Option<Sample>>::try_new().unwrap();
    let (executor, scheduler) = calloop::futures::executor::<Option<Sample>>().unwrap();
    let keep = |output: Option<Sample>, _: &mut (), sample: &mut Option<Sample>| {
        *sample = sample.or(output)
    };
    assert!(event_loop.handle().insert_source(executor, keep).is_ok());
    let spawner = scheduler.clone();
    let spawn = move |shared, workload| {
        let job = async move {
            job(shared, workload).await;
            None
        };
        spawner.schedule(job).unwrap();
    };
    scheduler.schedule(async move { Some(measure(workload, spawn).await) }).unwrap();
    let mut sample = None;
    loop {
        event_loop.dispatch(None, &mut sample).unwrap();
        if let Some(sample) = sample {
            return sample;
        }
    }
}
