//! Charts how long the compositor takes to answer, in a window with no toolkit.
//!
//! A second thread times round trips on the window's own connection, so both threads read it. Pass
//! a number of frames to exit after them.

mod probe;
mod window;

use std::cell::RefCell;
use std::env;
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;

use message_loop::MessageLoop;
use message_loop_io::wayland::dispatch_until;
use wayland_client::Connection;
use window::Window;

fn main() -> Result<(), Box<dyn Error>> {
    let frames = env::args().nth(1).map_or(Ok(u64::MAX), |frames| frames.parse())?;
    let connection = Connection::connect_to_env()?;
    let (window, queue) = Window::open(&connection)?;

    let main = MessageLoop::new();
    let (local, window) = (main.local_runner(), Rc::new(RefCell::new(window)));
    let (chart, title) = (Rc::clone(&window), Rc::clone(&window));
    let samples = local.channel(64, move |sample| chart.borrow_mut().add(sample));
    let timer = local.timer(move |_| title.borrow().show_median());
    timer.start_repeating(Duration::from_millis(500));
    probe::start(connection.clone(), move |sample| samples.send(sample).is_ok());

    let is_done = |window: &Window| window.is_closed || window.frames >= frames;
    local.block_on(dispatch_until(&connection, queue, &window, is_done))??;
    Ok(window.borrow_mut().finish()?)
}
