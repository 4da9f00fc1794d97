//! An application that records what it sees, and ways to drive it.

use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{env, panic, process, thread};

use message_loop::{MessageLoop, TypedLocalRunner, TypedRunner};
use message_loop_winit::WinitPump;
use winit::application::ApplicationHandler;
use winit::event::{StartCause, WindowEvent};
use winit::event_loop::{ActiveEventLoop, ControlFlow, EventLoop, EventLoopProxy};
#[cfg(windows)]
use winit::platform::windows::EventLoopBuilderExtWindows;
#[cfg(target_os = "linux")]
use winit::platform::x11::EventLoopBuilderExtX11;
use winit::window::WindowId;

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the calling test again in a new process, since winit allows a process one event loop.
pub fn in_own_process(test: impl FnOnce()) {
    const MARK: &str = "IN_OWN_PROCESS";
    /// Not zero, which a process that ran no test would give too.
    const PASSED: i32 = 42;
    if env::var_os(MARK).is_some() {
        thread::spawn(|| {
            thread::sleep(2 * TIMEOUT);
            eprintln!("the test hangs");
            process::exit(1);
        });
        test();
        process::exit(PASSED);
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
    assert_eq!(child.env(MARK, "1").stdout(Stdio::null()).status().unwrap().code(), Some(PASSED));
}

#[derive(Debug)]
pub enum Event {
    Number(u32),
    Echo,
}

pub type Proxy = EventLoopProxy<Option<Event>>;

pub fn event_loop() -> EventLoop<Option<Event>> {
    EventLoop::with_user_event().with_any_thread(true).build().unwrap()
}

#[derive(Default)]
pub struct App {
    pub causes: Vec<StartCause>,
    pub numbers: Vec<Option<u32>>,
    pub echo: Option<Proxy>,
    pub echoes: u64,
    pub tasks: u64,
    pub resume_time_reached: Option<Sender<()>>,
    pub panics_before_waiting: bool,
    pub before_waiting: Option<Box<dyn FnOnce()>>,
    pub on_exit: Option<Box<dyn FnOnce()>>,
}

impl ApplicationHandler<Option<Event>> for App {
    fn resumed(&mut self, _: &ActiveEventLoop) {}

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, _: WindowEvent) {}

    fn new_events(&mut self, event_loop: &ActiveEventLoop, cause: StartCause) {
        self.causes.push(cause);
        if let (StartCause::ResumeTimeReached { .. }, Some(reached)) =
            (cause, &self.resume_time_reached)
        {
            event_loop.set_control_flow(ControlFlow::Wait);
            reached.send(()).unwrap();
        }
    }

    fn user_event(&mut self, _: &ActiveEventLoop, event: Option<Event>) {
        match event {
            None => self.numbers.push(None),
            Some(Event::Number(number)) => self.numbers.push(Some(number)),
            Some(Event::Echo) => {
                self.echoes += 1;
                self.echo.iter().for_each(|proxy| proxy.send_event(Some(Event::Echo)).unwrap());
            }
        }
    }

    fn about_to_wait(&mut self, _: &ActiveEventLoop) {
        assert!(!self.panics_before_waiting, "on purpose");
        self.before_waiting.take().into_iter().for_each(|call| call());
    }

    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.on_exit.take().into_iter().for_each(|call| call());
    }
}

pub fn repost_for_ever(ui: &TypedLocalRunner<WinitPump<App>>) {
    ui.pump().with_app(|app, _| app.tasks += 1);
    ui.typed_runner().post_task(repost_for_ever).unwrap();
}

/// Runs an [`App`] on this thread for as long as `script` runs on another.
pub fn run_beside(script: impl FnOnce(&TypedRunner<WinitPump<App>>, &Proxy) + Send) -> App {
    let event_loop = event_loop();
    let proxy = event_loop.create_proxy();
    let app = App { echo: Some(proxy.clone()), ..App::default() };
    run_app_beside(WinitPump::new(&event_loop), event_loop, app, |ui| script(ui, &proxy))
}

pub fn run_app_beside<A: ApplicationHandler<Option<Event>> + 'static>(
    pump: WinitPump<A>,
    event_loop: EventLoop<Option<Event>>,
    app: A,
    script: impl FnOnce(&TypedRunner<WinitPump<A>>) + Send,
) -> A {
    let main = MessageLoop::with_pump(pump);
    let ui = main.typed_runner();
    thread::scope(|scope| {
        scope.spawn(|| {
            if panic::catch_unwind(panic::AssertUnwindSafe(|| script(&ui))).is_err() {
                // The loop may be stuck, so it cannot be asked to exit.
                process::exit(1);
            }
            on_ui(&ui, |_, event_loop| event_loop.exit());
        });
        main.pump().run_app(event_loop, app).unwrap()
    })
}

/// Runs `task` with the application, and returns its result.
pub fn on_ui<A: 'static, R: Send + 'static>(
    ui: &TypedRunner<WinitPump<A>>,
    task: impl FnOnce(&mut A, &ActiveEventLoop) -> R + Send + 'static,
) -> R {
    let (send, result) = mpsc::channel();
    ui.post_task(move |ui| send.send(ui.pump().with_app(task)).unwrap()).unwrap();
    result.recv_timeout(TIMEOUT).expect("the task did not run")
}
