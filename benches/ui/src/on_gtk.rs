//! On GTK 4, under GLib's own loop.

use gtk::prelude::*;
use message_loop::MessageLoop;
use message_loop_glib::GlibPump;

use crate::windowed;

pub fn run(workload: String) {
    gtk::init().unwrap();
    let main = MessageLoop::with_pump(GlibPump::new().unwrap());
    let (area, gesture) = (gtk::DrawingArea::new(), gtk::GestureClick::new());
    area.set_draw_func(|_, _, _, _| windowed::note_frame());
    gesture.connect_pressed(|_, _, _, _| windowed::note_click());
    area.add_controller(gesture);
    let window = gtk::Window::builder().decorated(false).default_width(100).default_height(100);
    window.child(&area).build().present();
    windowed::measure_loop(workload, main.task_runner());
    glib::MainLoop::new(None, false).run();
}
