//! On Slint, with its winit backend and software renderer.

use i_slint_backend_winit::{EventResult, WinitWindowAccessor};
use message_loop::{DispatcherPump, MessageLoop};
use slint::ComponentHandle;
use winit::event::WindowEvent;

use crate::windowed;

mod window {
    slint::slint! {
        export component Target inherits Window {
            callback pressed();
            width: 100px;
            height: 100px;
            TouchArea {
                pointer-event(event) => {
                    if event.kind == PointerEventKind.down { pressed(); }
                }
            }
        }
    }
}

pub fn run(workload: String) {
    let target = window::Target::new().unwrap();
    target.on_pressed(windowed::note_click);
    target.window().on_winit_window_event(|_, event| {
        if matches!(event, WindowEvent::RedrawRequested) {
            windowed::note_frame();
        }
        EventResult::Propagate
    });
    let main = MessageLoop::with_pump(DispatcherPump::new(slint::invoke_from_event_loop));
    windowed::measure_loop(workload, main.task_runner());
    target.run().unwrap();
}
