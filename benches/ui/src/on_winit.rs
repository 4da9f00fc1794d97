//! On winit.

use message_loop::MessageLoop;
use message_loop_benches::Row;
use message_loop_winit::WinitPump;
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalPosition;
use winit::event::{ElementState, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop, EventLoopProxy};
use winit::window::{Window, WindowId};

use crate::windowed::{self, in_child};
use crate::workloads::{Post, flood};

pub fn rows() -> [Row; 2] {
    [
        Row::new("winit: flood from 1", "ns per task")
            .goal(2.0)
            .ours("message-loop", || in_child("winit", "flood"))
            .peer("EventLoopProxy", || in_child("winit", "flood its own way")),
        Row::new("winit: a socket under a flood of tasks; goal: p99 under 4 ms", "ns")
            .ours("message-loop", || in_child("winit", "socket"))
            .reference("with no flood", || in_child("winit", "socket alone")),
    ]
}

pub fn run(workload: String) {
    let event_loop = EventLoop::with_user_event().build().unwrap();
    let main = MessageLoop::with_pump(WinitPump::new(&event_loop));
    if workload == "flood its own way" {
        let proxy = event_loop.create_proxy();
        windowed::measure(move |_| flood(&proxy));
        event_loop.run_app(&mut App(None)).unwrap();
    } else {
        windowed::measure_loop(workload, main.task_runner());
        main.pump().run_app(event_loop, App(None)).unwrap();
    }
}

type Task = Option<Box<dyn FnOnce() + Send>>;

impl Post for EventLoopProxy<Task> {
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.send_event(Some(Box::new(task))).is_ok());
    }
}

struct App(Option<Window>);

impl ApplicationHandler<Task> for App {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        let attributes = Window::default_attributes().with_position(PhysicalPosition::new(0, 0));
        self.0 = Some(event_loop.create_window(attributes).unwrap());
    }

    fn user_event(&mut self, _: &ActiveEventLoop, task: Task) {
        task.unwrap()();
    }

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match event {
            WindowEvent::RedrawRequested => windowed::note_frame(),
            WindowEvent::MouseInput { state: ElementState::Pressed, .. } => windowed::note_click(),
            _ => {}
        }
    }
}
