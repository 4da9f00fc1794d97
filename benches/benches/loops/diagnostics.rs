//! What each diagnostic tool adds to a task.

use std::cell::Cell;
use std::time::Duration;

use message_loop::{LoopOptions, Statistics, TaskRunner, Thread, Watchdog};
use message_loop_benches::{Row, Sample};

use crate::loops::Loop;
use crate::posting::{Captures, flood, repost};

/// No task passes it, so nothing is reported.
const THRESHOLD: Duration = Duration::from_secs(10);

type Tool = fn(LoopOptions, &Watchdog) -> LoopOptions;

const TOOLS: [(&str, Tool); 6] = [
    ("off", |options, _| options),
    ("statistics", |options, _| options.statistics(&Statistics::new())),
    ("slow tasks", |options, _| options.slow_tasks(THRESHOLD, THRESHOLD, |_| {})),
    ("watchdog", |options, watchdog| options.watchdog(watchdog)),
    ("backtraces", |options, _| options.task_backtraces(true)),
    // What a subscriber does with them is its own cost.
    ("spans, no subscriber", |options, _| options.task_spans(true)),
];

pub fn rows() -> Vec<Row> {
    vec![
        row("diagnostics, repost", repost::<WithTool>),
        row("diagnostics, flood from 1", || flood::<WithTool>(1, Captures::Word)),
    ]
}

fn row(name: &str, measure: fn() -> Sample) -> Row {
    TOOLS.into_iter().fold(Row::new(name, "ns per task"), |row, (name, tool)| {
        row.ours(name, move || {
            TOOL.set(tool);
            measure()
        })
    })
}

thread_local! {
    /// The one that the next loop starts with.
    static TOOL: Cell<Tool> = const { Cell::new(TOOLS[0].1) };
}

struct WithTool(TaskRunner);

impl Loop for WithTool {
    fn start() -> (Self, Box<dyn FnOnce()>) {
        let watchdog = Watchdog::spawn(THRESHOLD, |_| {}).unwrap();
        let options = TOOL.get()(LoopOptions::new(), &watchdog);
        let thread = Thread::builder("bench").options(options).spawn().unwrap();
        let runner = thread.task_runner();
        let stop = || {
            thread.stop().unwrap();
            drop(watchdog);
        };
        (Self(runner), Box::new(stop))
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.post_task(task).unwrap();
    }
}
