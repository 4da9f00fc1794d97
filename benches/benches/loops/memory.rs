//! Heap bytes for each task and timer that waits.

use std::time::Duration;

use message_loop::MessageLoop;
use message_loop_benches::{Row, Sample, heap_bytes};

use crate::loops::{OurPump, consume, on_our_pumps};
use crate::timers::tokio_with_time;

const WAITING: u64 = 100_000;

pub fn rows() -> Vec<Row> {
    let row = |name, delay| {
        on_our_pumps!(Row::new(name, "bytes").goal(2.0), ours, delay)
            .peer("tokio spawn", move || tokio(delay))
    };
    vec![
        row("memory per waiting task", Duration::ZERO),
        row("memory per timer", Duration::from_secs(60)),
    ]
}

fn growth_per_item(fill: impl FnOnce()) -> Sample {
    let before = heap_bytes();
    fill();
    ((heap_bytes() - before) / WAITING as f64).into()
}

fn ours<P: OurPump>(delay: Duration) -> Sample {
    let main = MessageLoop::with_pump(P::make().unwrap());
    let runner = main.task_runner();
    growth_per_item(|| {
        (0..WAITING)
            .for_each(|number| runner.post_delayed_task(delay, move || consume(number)).unwrap())
    })
}

fn tokio(delay: Duration) -> Sample {
    let runtime = tokio_with_time();
    growth_per_item(|| {
        for number in 0..WAITING {
            if delay.is_zero() {
                runtime.spawn(async move { consume(number) });
            } else {
                runtime.spawn(async move {
                    tokio::time::sleep(delay).await;
                    consume(number);
                });
            }
        }
    })
}
