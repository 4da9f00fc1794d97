//! Typed values between threads: replies, calls, handler messages and the bounded channel.

use std::cell::Cell;
use std::rc::Rc;

use std::time::Instant;

use message_loop::{MessageLoop, QuitHandle, RunLoop, TaskRunner};
use message_loop_benches::{Row, Sample};

use crate::loops::{
    Calloop, Crossbeam, Loop, OurPump, Running, TokioMpsc, TokioSpawn, consume, latch,
    on_our_pumps, serve_calloop, tokio_runtime,
};
use crate::posting::produce_on_threads;
use crate::timers::time_each;

const MESSAGES: usize = 200_000;
const CAPACITY: usize = 1024;

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (in_flight, goal) in [(1, 2.0), (1_000, 3.0)] {
        let row =
            Row::new(format!("post and reply, {in_flight} in flight"), "ns per reply").goal(goal);
        rows.push(
            on_our_pumps!(row, reply_ours, in_flight)
                .peer("crossbeam", move || reply_by_posting::<Crossbeam>(in_flight))
                .peer("tokio mpsc", move || reply_by_posting::<TokioMpsc>(in_flight))
                .peer("tokio spawn", move || reply_tokio(in_flight))
                .peer("calloop", move || reply_by_posting::<Calloop>(in_flight)),
        );
    }
    rows.push(
        on_our_pumps!(Row::new("blocking call", "ns per call"), call_ours)
            .peer("crossbeam", call_by_posting::<Crossbeam>)
            .peer("tokio mpsc", call_by_posting::<TokioMpsc>),
    );
    for producers in [1, 4] {
        let row =
            Row::new(format!("handler messages from {producers}"), "ns per message").goal(1.5);
        rows.push(
            on_our_pumps!(row, handler_ours, producers)
                .peer("tokio mpsc", move || unbounded_tokio(producers))
                .peer("calloop", move || unbounded_calloop(producers))
                .peer("crossbeam", move || {
                    channel_crossbeam(producers, crossbeam_channel::unbounded())
                }),
        );
    }
    rows.push(
        on_our_pumps!(Row::new("bounded channel", "ns per message"), channel_ours)
            .peer("tokio mpsc", bounded_tokio)
            .peer("calloop", bounded_calloop)
            .peer("crossbeam", || channel_crossbeam(1, crossbeam_channel::bounded(CAPACITY))),
    );
    rows
}

/// Replies for each of the requests in flight. One at a time, the peers sleep for each.
fn rounds(in_flight: usize) -> usize {
    (MESSAGES / in_flight).min(3_000)
}

fn reply_ours<P: OurPump>(in_flight: usize) -> Sample {
    struct Client {
        worker: TaskRunner,
        busy: Cell<usize>,
        quit: QuitHandle,
    }
    fn ask(client: Rc<Client>, left: usize) {
        if left > 0 {
            let next = Rc::clone(&client);
            client
                .worker
                .task(move || left - 1)
                .reply(|left| ask(next, left.unwrap()))
                .post()
                .unwrap();
        } else if client.busy.replace(client.busy.get() - 1) == 1 {
            client.quit.quit();
        }
    }
    let (_main, worker) = (MessageLoop::with_pump(P::make().unwrap()), P::thread());
    let run = RunLoop::new();
    let client = Rc::new(Client {
        worker: worker.task_runner(),
        busy: in_flight.into(),
        quit: run.quit_handle(),
    });
    let start = Instant::now();
    (0..in_flight).for_each(|_| ask(Rc::clone(&client), rounds(in_flight)));
    run.run().unwrap();
    Sample::per(start.elapsed(), in_flight * rounds(in_flight))
}

/// The hand-written way, which needs a reply that is `Send` and never learns of a failure.
fn reply_by_posting<L: Loop>(in_flight: usize) -> Sample {
    fn ask<L: Loop>(loops: [&'static L; 2], left: usize, done: &'static (dyn Fn() + Sync)) {
        let [client, worker] = loops;
        if left == 0 {
            done()
        } else {
            worker.post(move || client.post(move || ask(loops, left - 1, done)))
        }
    }
    let ([client, worker], (done, wait)) = ([(); 2].map(|()| Running::<L>::start()), latch());
    let (loops, done) = ([*client, *worker], &*Box::leak(Box::new(done)));
    let start = Instant::now();
    client.post(move || (0..in_flight).for_each(|_| ask(loops, rounds(in_flight), done)));
    (0..in_flight).for_each(|_| wait());
    Sample::per(start.elapsed(), in_flight * rounds(in_flight))
}

fn reply_tokio(in_flight: usize) -> Sample {
    let running = Running::<TokioSpawn>::start();
    let TokioSpawn(worker) = *running;
    let ask = move || async move {
        let mut left = rounds(in_flight);
        while left > 0 {
            left = worker.spawn(async move { left - 1 }).await.unwrap();
        }
    };
    tokio_runtime().block_on(async {
        let start = Instant::now();
        (0..in_flight).map(|_| ask()).collect::<tokio::task::JoinSet<_>>().join_all().await;
        Sample::per(start.elapsed(), in_flight * rounds(in_flight))
    })
}

fn call_ours<P: OurPump>() -> Sample {
    let thread = P::thread();
    let runner = thread.task_runner();
    time_each(rounds(1), |number| {
        consume(runner.task(move || number as u64).call().unwrap().wait().unwrap())
    })
}

fn call_by_posting<L: Loop>() -> Sample {
    let running = Running::<L>::start();
    time_each(rounds(1), |number| {
        let (sender, result) = crossbeam_channel::bounded(1);
        running.post(move || sender.send(number as u64).unwrap());
        consume(result.recv().unwrap());
    })
}

/// Sends the numbers from each producer, then lets `finish` wait for their delivery.
fn send_all<S: Sync>(
    producers: usize,
    sender: S,
    send: impl Fn(&S, u64) + Sync,
    finish: impl FnOnce(S),
) -> Sample {
    let each = (MESSAGES / producers) as u64;
    let start =
        produce_on_threads(producers, || (0..each).for_each(|number| send(&sender, number)));
    finish(sender);
    Sample::per(start.elapsed(), MESSAGES)
}

/// Runs `receive` on a thread that ends once the sender is dropped.
fn joining<S>(receive: impl FnOnce() + Send + 'static) -> impl FnOnce(S) {
    let thread = std::thread::spawn(receive);
    |sender| {
        drop(sender);
        thread.join().unwrap();
    }
}

fn handler_ours<P: OurPump>(producers: usize) -> Sample {
    let thread = P::thread();
    let make =
        thread.typed_runner().task(|local| local.handler(|number, _| consume(number))).call();
    let handler = make.unwrap().wait().unwrap();
    send_all(
        producers,
        handler,
        |handler, number| handler.send(number).unwrap(),
        |_| thread.stop().unwrap(),
    )
}

fn channel_ours<P: OurPump>() -> Sample {
    let thread = P::thread();
    let sender = thread
        .typed_runner()
        .task(|local| local.channel(CAPACITY, consume))
        .call()
        .unwrap()
        .wait()
        .unwrap();
    send_all(1, sender, |sender, number| sender.send(number).unwrap(), |_| thread.stop().unwrap())
}

fn channel_crossbeam(
    producers: usize,
    (sender, receiver): (crossbeam_channel::Sender<u64>, crossbeam_channel::Receiver<u64>),
) -> Sample {
    let finish = joining(move || receiver.iter().for_each(consume));
    send_all(producers, sender, |sender, number| sender.send(number).unwrap(), finish)
}

/// tokio's two receivers share no trait.
macro_rules! tokio_receiving {
    ($receiver:ident) => {
        joining(move || {
            tokio_runtime().block_on(tokio::task::unconstrained(async {
                let mut batch = Vec::new();
                while $receiver.recv_many(&mut batch, CAPACITY).await > 0 {
                    batch.drain(..).for_each(consume);
                }
            }))
        })
    };
}

fn unbounded_tokio(producers: usize) -> Sample {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    send_all(
        producers,
        sender,
        |sender, number| sender.send(number).unwrap(),
        tokio_receiving!(receiver),
    )
}

fn bounded_tokio() -> Sample {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(CAPACITY);
    let send = |sender: &tokio::sync::mpsc::Sender<_>, number| {
        sender.try_send(number).or_else(|_| sender.blocking_send(number)).unwrap();
    };
    send_all(1, sender, send, tokio_receiving!(receiver))
}

fn calloop_receiving<S>(channel: calloop::channel::Channel<u64>) -> impl FnOnce(S) {
    joining(|| {
        serve_calloop(channel, |number| {
            consume(number);
            true
        });
    })
}

fn unbounded_calloop(producers: usize) -> Sample {
    let (sender, channel) = calloop::channel::channel();
    send_all(
        producers,
        sender,
        |sender, number| sender.send(number).unwrap(),
        calloop_receiving(channel),
    )
}

fn bounded_calloop() -> Sample {
    let (sender, channel) = calloop::channel::sync_channel(CAPACITY);
    send_all(1, sender, |sender, number| sender.send(number).unwrap(), calloop_receiving(channel))
}
