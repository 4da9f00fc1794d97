//! The window and its chart. Nothing here knows of the loop.

use std::collections::VecDeque;
use std::error::Error;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use wayland_client::globals::{GlobalListContents, registry_queue_init};
use wayland_client::protocol::wl_buffer::{self, WlBuffer};
use wayland_client::protocol::wl_callback::{self, WlCallback};
use wayland_client::protocol::wl_compositor::WlCompositor;
use wayland_client::protocol::wl_registry::{self, WlRegistry};
use wayland_client::protocol::wl_shm::{Format, WlShm};
use wayland_client::protocol::wl_shm_pool::WlShmPool;
use wayland_client::protocol::wl_surface::WlSurface;
use wayland_client::{Connection, Dispatch, EventQueue, QueueHandle, delegate_noop};
use wayland_protocols::xdg::shell::client::xdg_surface::{self, XdgSurface};
use wayland_protocols::xdg::shell::client::xdg_toplevel::{self, XdgToplevel};
use wayland_protocols::xdg::shell::client::xdg_wm_base::{self, XdgWmBase};

const BARS: usize = 80;
const BAR_WIDTH: usize = 6;
const WIDTH: usize = BARS * BAR_WIDTH;
/// The chart is logarithmic. It starts at 10 µs, and has a line at each tenfold of that.
const DECADE: usize = 60;
const HEIGHT: usize = 4 * DECADE;

const BACKGROUND: u32 = 0xff1e_2430;
const LINE: u32 = 0xff4c_566a;
const BAR: u32 = 0xff5f_b3a1;

pub struct Window {
    pub is_closed: bool,
    /// How many the compositor has shown.
    pub frames: u64,
    failure: Option<io::Error>,
    is_drawing: bool,
    latest: VecDeque<Duration>,
    samples: u64,
    shm: WlShm,
    surface: WlSurface,
    toplevel: XdgToplevel,
}

impl Window {
    pub fn open(connection: &Connection) -> Result<(Self, EventQueue<Self>), Box<dyn Error>> {
        let (globals, events) = registry_queue_init(connection)?;
        let queue = &events.handle();
        let compositor: WlCompositor = globals.bind(queue, 1..=4, ())?;
        let shell: XdgWmBase = globals.bind(queue, 1..=1, ())?;
        let surface = compositor.create_surface(queue, ());
        let toplevel = shell.get_xdg_surface(&surface, queue, ()).get_toplevel(queue, ());
        surface.commit();
        let window = Self {
            is_closed: false,
            frames: 0,
            failure: None,
            is_drawing: false,
            latest: VecDeque::new(),
            samples: 0,
            shm: globals.bind(queue, 1..=1, ())?,
            surface,
            toplevel,
        };
        Ok((window, events))
    }

    pub fn add(&mut self, sample: Duration) {
        self.samples += 1;
        self.latest.push_front(sample);
        self.latest.truncate(BARS);
    }

    pub fn show_median(&self) {
        self.toplevel.set_title(format!("Round trip: {:.0?}", self.median()));
    }

    /// Prints a summary, or gives the error that closed the window.
    pub fn finish(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (frames, samples, median) = (self.frames, self.samples, self.median());
        writeln!(io::stdout(), "{frames} frames, {samples} round trips, lately {median:.0?} each")
    }

    fn median(&self) -> Duration {
        let mut sorted = Vec::from(self.latest.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).copied().unwrap_or_default()
    }

    fn draw(&mut self, queue: &QueueHandle<Self>) {
        self.is_drawing = true;
        if let Err(error) = self.present(queue) {
            (self.failure, self.is_closed) = (Some(error), true);
        }
    }

    fn present(&self, queue: &QueueHandle<Self>) -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        file.write_all(self.pixels().as_flattened())?;
        let (width, height) = (WIDTH as i32, HEIGHT as i32);
        let pool = self.shm.create_pool(file.as_fd(), width * height * 4, queue, ());
        let buffer = pool.create_buffer(0, width, height, width * 4, Format::Xrgb8888, queue, ());
        pool.destroy();
        self.surface.attach(Some(&buffer), 0, 0);
        self.surface.damage(0, 0, width, height);
        self.surface.frame(queue, ());
        self.surface.commit();
        Ok(())
    }

    fn pixels(&self) -> Vec<[u8; 4]> {
        let mut pixels = vec![BACKGROUND.to_le_bytes(); WIDTH * HEIGHT];
        for row in pixels.chunks_mut(WIDTH).step_by(DECADE).skip(1) {
            row.fill(LINE.to_le_bytes());
        }
        for (age, sample) in self.latest.iter().enumerate() {
            let height = ((sample.as_secs_f64() / 10e-6).log10() * DECADE as f64) as usize;
            let left = WIDTH - (age + 1) * BAR_WIDTH;
            for row in pixels.chunks_mut(WIDTH).rev().take(height) {
                row[left..][..BAR_WIDTH - 1].fill(BAR.to_le_bytes());
            }
        }
        pixels
    }
}

/// Implements `Dispatch` for an interface of which one event matters.
macro_rules! on_event {
    ($interface:ty, $event:pat => |$window:pat_param, $proxy:pat_param, $queue:pat_param| $action:expr) => {
        impl Dispatch<$interface, ()> for Window {
            fn event(
                $window: &mut Self,
                $proxy: &$interface,
                event: <$interface as wayland_client::Proxy>::Event,
                _: &(),
                _: &Connection,
                $queue: &QueueHandle<Self>,
            ) {
                if let $event = event {
                    $action
                }
            }
        }
    };
}

on_event!(XdgWmBase, xdg_wm_base::Event::Ping { serial } => |_, shell, _| shell.pong(serial));
on_event!(XdgToplevel, xdg_toplevel::Event::Close => |window, _, _| window.is_closed = true);
on_event!(WlBuffer, wl_buffer::Event::Release => |_, buffer, _| buffer.destroy());
on_event!(XdgSurface, xdg_surface::Event::Configure { serial } => |window, surface, queue| {
    surface.ack_configure(serial);
    if !window.is_drawing {
        window.draw(queue);
    }
});
on_event!(WlCallback, wl_callback::Event::Done { .. } => |window, _, queue| {
    window.frames += 1;
    window.draw(queue);
});

delegate_noop!(Window: WlCompositor);
delegate_noop!(Window: WlShmPool);
delegate_noop!(Window: ignore WlShm);
delegate_noop!(Window: ignore WlSurface);

impl Dispatch<WlRegistry, GlobalListContents> for Window {
    fn event(
        _: &mut Self,
        _: &WlRegistry,
        _: wl_registry::Event,
        _: &GlobalListContents,
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
    }
}
