//! The UI thread as a winit application.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::rc::Rc;

use message_loop::MessageLoop;
use message_loop_winit::WinitPump;
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster};
use softbuffer::{Context, Surface};
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalSize;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::window::{Window, WindowId};

use crate::Result;
use crate::app::{self, LANES, Outcomes, Progress};

const WIDTH: usize = 520;
const HEIGHT: usize = 2 * MARGIN + (3 + LANES) * LINE;
const MARGIN: usize = 16;
const LINE: usize = 20;

pub fn run(event_loop: EventLoop<()>, dir: PathBuf) -> Result<Outcomes> {
    let main = MessageLoop::with_pump(WinitPump::<View>::new(&event_loop));
    let (ui, shown) = (main.local_runner(), main.local_runner());
    let show = move |progress| shown.pump().with_app(|view, _| view.show(progress));
    main.local_runner().spawn_local(async move {
        let outcomes = app::download(dir, show).await;
        ui.pump().with_app(|view, event_loop| view.finish(event_loop, outcomes));
    })?;
    let view = main.pump().run_app(event_loop, View::default())?;
    view.result.unwrap_or_else(|| Err("the window was closed before the end".into()))
}

#[derive(Default)]
struct View {
    surface: Option<Surface<Rc<Window>, Rc<Window>>>,
    progress: Progress,
    result: Option<Result<Outcomes>>,
}

/// softbuffer's errors are not `Send`, so these become text.
type Drawn = std::result::Result<(), Box<dyn std::error::Error>>;

impl View {
    fn show(&mut self, progress: Progress) {
        self.progress = progress;
        self.surface.iter().for_each(|surface| surface.window().request_redraw());
    }

    fn finish(&mut self, event_loop: &ActiveEventLoop, result: Result<Outcomes>) {
        self.result = Some(result);
        event_loop.exit();
    }

    fn finish_on_error(&mut self, event_loop: &ActiveEventLoop, step: impl Fn(&mut Self) -> Drawn) {
        if let Err(error) = step(self) {
            self.finish(event_loop, Err(format!("cannot show the window: {error}").into()));
        }
    }

    fn open(&mut self, event_loop: &ActiveEventLoop) -> Drawn {
        let (width, height) = (WIDTH as u32, HEIGHT as u32);
        let attributes = Window::default_attributes().with_title("download").with_resizable(false);
        let attributes = attributes.with_inner_size(PhysicalSize::new(width, height));
        let window = Rc::new(event_loop.create_window(attributes)?);
        let surface = self.surface.insert(Surface::new(&Context::new(window.clone())?, window)?);
        Ok(surface.resize(NonZeroU32::try_from(width)?, NonZeroU32::try_from(height)?)?)
    }

    fn paint(&mut self) -> Drawn {
        let Some(surface) = &mut self.surface else { return Ok(()) };
        let mut pixels = surface.buffer_mut()?;
        pixels.fill(0xff_ff_ff);
        let mut lines = pixels[MARGIN * WIDTH..].chunks_mut(LINE * WIDTH);
        let mut next_line = || lines.next().expect("the window is tall enough");
        write(next_line(), &self.progress.to_string());
        for row in next_line().chunks_mut(WIDTH) {
            let bar = &mut row[MARGIN..WIDTH - MARGIN];
            bar.fill(0xe0_e4_e8);
            bar[..self.progress.filled(WIDTH - 2 * MARGIN)].fill(0x1a_73_e8);
        }
        next_line();
        for (lane, path) in self.progress.under_way.iter().enumerate() {
            write(next_line(), &format!("worker {lane}  {}", path.display()));
        }
        Ok(pixels.present()?)
    }
}

/// Writes as much of `text` as fits, black on white.
fn write(line: &mut [u32], text: &str) {
    let raster = |letter| get_raster(letter, FontWeight::Regular, RasterHeight::Size16);
    let glyphs: Vec<_> = text.chars().filter_map(|letter| raster(letter).or(raster('?'))).collect();
    for (y, row) in line.chunks_mut(WIDTH).take(RasterHeight::Size16.val()).enumerate() {
        let ink = glyphs.iter().flat_map(|glyph| glyph.raster()[y]);
        for (pixel, &ink) in row[MARGIN..WIDTH - MARGIN].iter_mut().zip(ink) {
            *pixel = u32::from(!ink) * 0x01_01_01;
        }
    }
}

impl ApplicationHandler for View {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        self.finish_on_error(event_loop, |view| view.open(event_loop));
    }

    fn window_event(&mut self, event_loop: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match event {
            WindowEvent::RedrawRequested => self.finish_on_error(event_loop, Self::paint),
            WindowEvent::CloseRequested => event_loop.exit(),
            _ => {}
        }
    }
}
