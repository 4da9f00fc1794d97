//! On winit and X11. A process gets one event loop, so each sample is taken in a new one.

use std::process::{self, Command, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;
use std::{env, thread};

use message_loop::{MessageLoop, TaskRunner};
use message_loop_benches::{Row, Sample};
use message_loop_winit::WinitPump;
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalPosition;
use winit::event::{ElementState, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop, EventLoopProxy};
use winit::window::{Window, WindowId};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt as _};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::rust_connection::RustConnection;

use crate::workloads::{Post, flood, input_latency};

const ENTRY: &str = "WINIT_BENCH_ENTRY";

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("winit: flood from 1", "ns per task")
            .goal(2.0)
            .ours("message-loop", || in_child("flood"))
            .peer("EventLoopProxy", || in_child("flood through the proxy")),
        Row::new("winit: input under a flood of tasks; goal: p99 under 4 ms", "ns")
            .ours("message-loop", || in_child("input"))
            .reference("with no flood", || in_child("input alone")),
    ]
}

fn in_child(entry: &str) -> Sample {
    // Xvfb refuses clients for a moment each time its last one leaves.
    static DISPLAY: OnceLock<RustConnection> = OnceLock::new();
    DISPLAY.get_or_init(|| x11rb::connect(None).expect("it needs an X display").0);
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.env(ENTRY, entry).stderr(Stdio::inherit()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let mut numbers = text.split_whitespace().map(|number| number.parse().unwrap());
    Sample { value: numbers.next().expect("the child failed"), p99: numbers.next() }
}

/// Takes and prints the sample that the parent asked for, if this is a child.
pub fn measure_for_parent() -> bool {
    let Ok(entry) = env::var(ENTRY) else { return false };
    let event_loop = EventLoop::with_user_event().build().unwrap();
    let ((show, shown), (click, clicked)) = (mpsc::channel(), mpsc::channel());
    let mut app = App { window: None, show, click };
    let (proxy, bare) = (event_loop.create_proxy(), entry == "flood through the proxy");
    let main = MessageLoop::with_pump(WinitPump::new(&event_loop));
    let ui = main.task_runner();
    thread::spawn(move || {
        let window = shown.recv().unwrap();
        let Sample { value, p99 } = match &*entry {
            "flood" => flood(&ui),
            "input" => clicks(window, Some(&ui), &clicked),
            "input alone" => clicks(window, None, &clicked),
            _ => flood(&proxy),
        };
        println!("{value} {}", p99.map_or(String::new(), |p99| p99.to_string()));
        process::exit(0);
    });
    if bare {
        event_loop.run_app(&mut app).unwrap();
    } else {
        main.pump().run_app(event_loop, app).unwrap();
    }
    true
}

/// Clicks go through the X server, by its XTEST extension.
fn clicks(window: WindowId, flooded: Option<&TaskRunner>, clicked: &Receiver<Instant>) -> Sample {
    let (server, _) = x11rb::connect(None).unwrap();
    server.warp_pointer(x11rb::NONE, u64::from(window) as u32, 0, 0, 0, 0, 9, 9).unwrap();
    let click = || {
        for kind in [BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT] {
            server.xtest_fake_input(kind, 1, 0, x11rb::NONE, 0, 0, 0).unwrap();
        }
        server.flush().unwrap();
    };
    input_latency(flooded, click, clicked)
}

type Task = Option<Box<dyn FnOnce() + Send>>;

impl Post for EventLoopProxy<Task> {
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.send_event(Some(Box::new(task))).is_ok());
    }
}

struct App {
    window: Option<Window>,
    show: Sender<WindowId>,
    click: Sender<Instant>,
}

impl ApplicationHandler<Task> for App {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        let attributes = Window::default_attributes().with_position(PhysicalPosition::new(0, 0));
        self.window = Some(event_loop.create_window(attributes).unwrap());
    }

    fn user_event(&mut self, _: &ActiveEventLoop, task: Task) {
        task.unwrap()();
    }

    fn window_event(&mut self, _: &ActiveEventLoop, window: WindowId, event: WindowEvent) {
        match event {
            WindowEvent::RedrawRequested => self.show.send(window).unwrap(),
            WindowEvent::MouseInput { state: ElementState::Pressed, .. } => {
                self.click.send(Instant::now()).unwrap();
            }
            _ => {}
        }
    }
}
