//! Downloads a file on Slint's own thread, with progress and a timeout, even under endless tasks.
//!
//! `cargo run -p message-loop-slint-example`

mod http;
mod server;

use std::cell::RefCell;
use std::error::Error;
use std::net::SocketAddr;
use std::rc::Rc;

use message_loop::{DispatcherPump, JoinHandle, LocalRunner, MessageLoop, TaskGroup};
use slint::ComponentHandle;

use self::window::MainWindow;

mod window {
    slint::slint!(export { MainWindow } from "src/window.slint";);
}

fn main() -> Result<(), Box<dyn Error>> {
    let server = server::spawn()?;
    let window = MainWindow::new()?;
    let main = MessageLoop::with_pump(DispatcherPump::new(slint::invoke_from_event_loop));

    let (ui, weak) = (main.local_runner(), window.as_weak());
    let mut current: Option<JoinHandle<()>> = None;
    window.on_download(move |path| {
        current.take().into_iter().for_each(JoinHandle::cancel);
        current = ui.spawn_local(download(weak.unwrap(), server, path)).ok();
    });

    let (ui, weak, tasks) = (main.local_runner(), window.as_weak(), Rc::<Flood>::default());
    window.on_toggle_flood(move || {
        let is_flooded = !weak.unwrap().get_is_flooded();
        weak.unwrap().set_is_flooded(is_flooded);
        println!("{}", if is_flooded { "Flooding" } else { "Flood stopped" });
        // Replacing the group cancels the tasks that wait.
        drop(tasks.take());
        if is_flooded {
            (0..100).for_each(|_| flood(LocalRunner::clone(&ui), Rc::clone(&tasks)));
        }
    });

    window.on_quit(|| slint::quit_event_loop().expect("it is running"));
    Ok(window.run()?)
}

async fn download(window: MainWindow, server: SocketAddr, path: slint::SharedString) {
    let show = |status: String| {
        println!("{status}");
        window.set_status(status.into());
    };
    show(format!("Fetching {path}"));
    let progress = |done, total| window.set_progress(done as f32 / total as f32);
    show(match http::get(server, &path, progress).await {
        Ok(body) => format!("Got {} bytes", body.len()),
        Err(error) => format!("Failed at {:.0}%: {error}", 100.0 * window.get_progress()),
    });
}

type Flood = RefCell<TaskGroup>;

/// Posts a task that posts itself again, until its group is replaced.
fn flood(ui: LocalRunner, tasks: Rc<Flood>) {
    let (next_ui, next_tasks) = (ui.clone(), Rc::clone(&tasks));
    ui.task(move || flood(next_ui, next_tasks)).post_in(&tasks.borrow()).expect("it is running");
}
