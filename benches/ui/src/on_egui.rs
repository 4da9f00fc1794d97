//! On eframe, where a click is handled by the frame that it causes.

use std::time::Instant;

use eframe::{NativeOptions, UserEvent, egui};
use message_loop::MessageLoop;
use message_loop_winit::WinitPump;
use winit::event_loop::EventLoop;

use crate::windowed;

pub fn run(workload: String) {
    let event_loop = EventLoop::with_user_event().build().unwrap();
    let (viewport_id, when) = (egui::ViewportId::ROOT, Instant::now());
    let wake = move || UserEvent::RequestRepaint { viewport_id, when, cumulative_pass_nr: 1 << 62 };
    let main = MessageLoop::with_pump(WinitPump::with_wake(&event_loop, wake));
    let viewport = egui::ViewportBuilder::default().with_inner_size([100.0; 2]);
    let options = NativeOptions { viewport, ..NativeOptions::default() };
    let app = eframe::create_native("", options, Box::new(|_| Ok(Box::new(App))), &event_loop);
    windowed::measure_loop(workload, main.task_runner());
    main.pump().run_app(event_loop, app).unwrap();
}

struct App;

impl eframe::App for App {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        windowed::note_frame();
        if ui.input(|input| input.pointer.any_pressed()) {
            windowed::note_click();
        }
    }
}
