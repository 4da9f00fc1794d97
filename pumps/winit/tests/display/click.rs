//! A real window, clicked with xdotool and read back from the X server with ImageMagick.

use std::num::NonZeroU32;
use std::process::Command;
use std::rc::Rc;

use message_loop::{LocalRunner, Thread, TypedLocalRunner};
use message_loop_winit::WinitPump;
use softbuffer::{Context, Surface};
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalSize;
use winit::event::{ElementState, WindowEvent};
use winit::event_loop::ActiveEventLoop;
use winit::window::{Window, WindowId};

use crate::support::{Event, event_loop, in_own_process, on_ui, run_app_beside};

const SIDE: NonZeroU32 = NonZeroU32::new(64).unwrap();

struct Swatch {
    worker: Thread,
    colour: u32,
    surface: Option<Surface<Rc<Window>, Rc<Window>>>,
    frames: u32,
}

impl Swatch {
    fn window(&self) -> &Window {
        self.surface.as_ref().unwrap().window()
    }
}

impl ApplicationHandler<Option<Event>> for Swatch {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        let size = PhysicalSize::new(SIDE.get(), SIDE.get());
        let window = event_loop.create_window(Window::default_attributes().with_inner_size(size));
        let window = Rc::new(window.unwrap());
        let mut surface = Surface::new(&Context::new(window.clone()).unwrap(), window).unwrap();
        surface.resize(SIDE, SIDE).unwrap();
        self.surface = Some(surface);
    }

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match event {
            WindowEvent::MouseInput { state: ElementState::Pressed, .. } => {
                let ui = TypedLocalRunner::<WinitPump<Self>>::current().unwrap().typed_runner();
                let colour = self.colour;
                let invert = move || {
                    let inverse = colour ^ 0xff_ff_ff;
                    let paint = move |swatch: &mut Self, _: &ActiveEventLoop| {
                        swatch.colour = inverse;
                        swatch.window().request_redraw();
                    };
                    ui.post_task(move |ui| ui.pump().with_app(paint)).unwrap();
                };
                self.worker.task_runner().post_task(invert).unwrap();
            }
            WindowEvent::RedrawRequested => {
                let mut pixels = self.surface.as_mut().unwrap().buffer_mut().unwrap();
                pixels.fill(self.colour);
                pixels.present().unwrap();
                self.frames += 1;
            }
            _ => {}
        }
    }
}

fn run(program: &str, arguments: &[&str]) -> Vec<u8> {
    let output = Command::new(program).args(arguments).output().expect(program);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn flood() {
    LocalRunner::current().unwrap().post_task(flood).unwrap();
}

#[test]
#[ignore = "needs a display, xdotool and ImageMagick"]
fn a_click_goes_to_a_worker_whose_reply_is_painted_despite_a_flood_of_tasks() {
    in_own_process(|| {
        let worker = Thread::spawn("worker").unwrap();
        let swatch = Swatch { worker, colour: 0xff_00_00, surface: None, frames: 0 };
        let event_loop = event_loop();
        run_app_beside(WinitPump::new(&event_loop), event_loop, swatch, |ui| {
            ui.task_runner().post_task(flood).unwrap();
            while on_ui(ui, |swatch, _| swatch.frames) == 0 {}
            let window = on_ui(ui, |swatch, _| u64::from(swatch.window().id()).to_string());
            let on_screen = || run("import", &["-window", &window, "-depth", "8", "rgb:-"]);
            while on_screen()[..3] != [0xff, 0, 0] {}
            run("xdotool", &["mousemove", "--window", &window, "9", "9", "click", "1"]);
            while on_screen()[..3] != [0, 0xff, 0xff] {}
        });
    });
}
