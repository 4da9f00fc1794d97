//! A counter ticks behind a modal dialog, and a teardown waits for the dialog to close.
//!
//! `cargo run -p message-loop-gtk-modal`, with GTK 4's development files (`libgtk-4-dev`).

use std::time::Duration;

use gtk::glib::{self, ExitCode};
use gtk::prelude::*;
use gtk::{Application, ApplicationWindow, Button, Label, Window};
use message_loop::{LocalRunner, MessageLoop};
use message_loop_glib::GlibPump;

fn main() -> std::io::Result<ExitCode> {
    let main = MessageLoop::with_pump(GlibPump::new()?);
    let (app, ui) = (Application::builder().build(), main.local_runner());
    app.connect_activate(move |app| open_window(app, &ui));
    Ok(app.run())
}

fn open_window(app: &Application, ui: &LocalRunner) {
    let counter = Label::builder().valign(gtk::Align::End).margin_bottom(24).build();
    let window = ApplicationWindow::builder().application(app).title("Counter").child(&counter);
    let window = window.default_width(360).default_height(160).build();
    window.present();

    let mut ticks = 0;
    let ticker = ui.timer(move |_| {
        ticks += 1;
        counter.set_text(&format!("{ticks} ticks"));
        println!("tick");
    });
    ticker.start_repeating(Duration::from_millis(100));

    let local = ui.clone();
    let ask = move || {
        // This is due at once, but must not pull the window from under its dialog.
        let doomed = window.clone();
        let tear_down = move || {
            println!("tearing down");
            drop(ticker);
            doomed.destroy();
        };
        local.post_non_nestable_task(tear_down).expect("the loop is running");
        local.allow_nested_tasks(|| run_dialog(&window));
        println!("the dialog has closed");
    };
    ui.post_task(ask).expect("the loop is running");
}

/// Blocks in a loop of GLib's own, which knows nothing of tasks.
fn run_dialog(parent: &ApplicationWindow) {
    let button = Button::with_label("Close the dialog");
    let dialog = Window::builder().title("Dialog").transient_for(parent).modal(true);
    let dialog = dialog.child(&button).build();
    let modal = glib::MainLoop::new(None, false);
    let (closed, ended) = (dialog.clone(), modal.clone());
    button.connect_clicked(move |_| closed.close());
    dialog.connect_close_request(move |_| {
        ended.quit();
        glib::Propagation::Proceed
    });
    dialog.present();
    modal.run();
}
