//! On a GLib context, under a `RunLoop` and under GLib's own loop.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use glib::{ControlFlow, IOCondition, MainContext, MainLoop, Priority};
use message_loop::{MessageLoop, TaskRunner, Thread};
use message_loop_benches::{Row, Sample};
use message_loop_glib::GlibPump;

use crate::workloads::{Post, flood, input_latency, socket_latency};

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("GLib: flood from 1", "ns per task")
            .goal(5.0)
            .ours("under a RunLoop", || under_run_loop(|ui, _| flood(ui)))
            .ours("under GLib's loop", || under_glib(|ui, _| flood(ui)))
            .peer("idle sources", idle_sources),
        Row::new("GLib: input under a flood of tasks; goal: p99 under 4 ms", "ns")
            .ours("under a RunLoop", || under_run_loop(|ui, context| input(Some(ui), context)))
            .ours("under GLib's loop", || under_glib(|ui, context| input(Some(ui), context)))
            .reference("with no flood", || under_glib(|_, context| input(None, context))),
        Row::new("GLib: a socket under a flood of tasks; goal: p99 under 4 ms", "ns")
            .ours("under GLib's loop", || under_glib(|ui, _| socket_latency(ui, true)))
            .reference("with no flood", || under_glib(|ui, _| socket_latency(ui, false))),
    ]
}

type Workload = fn(&TaskRunner, &MainContext) -> Sample;

fn under_run_loop(workload: Workload) -> Sample {
    let ui = Thread::spawn_with_pump("ui", GlibPump::with_new_context).unwrap();
    let context = ui.typed_runner().task(|ui| ui.pump().context().clone()).call().unwrap();
    workload(&ui.task_runner(), &context.wait().unwrap())
}

fn under_glib(workload: Workload) -> Sample {
    let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
    let (ui, context) = (main.task_runner(), main.pump().context());
    beside_glib(context, || workload(&ui, context))
}

/// The context has no source of ours.
fn idle_sources() -> Sample {
    let context = MainContext::new();
    beside_glib(&context, || flood(&context))
}

fn beside_glib(context: &MainContext, workload: impl FnOnce() -> Sample + Send) -> Sample {
    let host = MainLoop::new(Some(context), false);
    thread::scope(|scope| {
        let measured = scope.spawn(|| {
            let sample = workload();
            host.quit();
            sample
        });
        host.run();
        measured.join().unwrap()
    })
}

/// What `g_idle_add` does, on a given context.
impl Post for MainContext {
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        let mut task = Some(task);
        let once = move || {
            task.take().unwrap()();
            ControlFlow::Break
        };
        glib::idle_source_new(None, Priority::DEFAULT_IDLE, once).attach(Some(self));
    }
}

/// Input is a byte on a socket, watched at the priority at which GDK watches the display's.
fn input(flooded: Option<&TaskRunner>, context: &MainContext) -> Sample {
    let (mut display, mut socket) = UnixStream::pair().unwrap();
    let (handle, handled) = mpsc::channel();
    let descriptor = socket.as_raw_fd();
    let on_input = move |_, _| {
        handle.send(Instant::now()).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        ControlFlow::Continue
    };
    let watch =
        glib_unix::fd_source_new(descriptor, IOCondition::IN, None, Priority::DEFAULT, on_input);
    watch.attach(Some(context));
    let sample =
        input_latency(flooded, Duration::ZERO, || display.write_all(&[0]).unwrap(), &handled);
    watch.destroy();
    sample
}
