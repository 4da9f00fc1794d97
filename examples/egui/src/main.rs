//! Hashes a folder on a thread pool, under eframe, with progress and a cancel button.
//!
//! `cargo run --release -p message-loop-egui-example -- DIR`

mod job;

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use eframe::egui::{self, Button, ProgressBar, ScrollArea, TextStyle, ViewportCommand, ViewportId};
use eframe::{NativeOptions, UserEvent};
use message_loop::{MessageLoop, ThreadPool};
use message_loop_winit::WinitPump;
use winit::event_loop::EventLoop;

use crate::job::Job;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).unwrap_or(".".into()).into();
    let event_loop = EventLoop::with_user_event().build()?;
    // eframe ignores a request to repaint a pass that is not the current one.
    let wake = || UserEvent::RequestRepaint {
        viewport_id: ViewportId::ROOT,
        when: Instant::now(),
        cumulative_pass_nr: u64::MAX / 2,
    };
    let main = MessageLoop::with_pump(WinitPump::with_wake(&event_loop, wake));

    let app = App { folder, job: None, pool: ThreadPool::spawn("hasher")? };
    let viewport = egui::ViewportBuilder::default().with_inner_size([720.0, 200.0]);
    let options = NativeOptions { viewport, ..NativeOptions::default() };
    let app = eframe::create_native("Hash", options, Box::new(|_| Ok(Box::new(app))), &event_loop);
    main.pump().run_app(event_loop, app)?;
    Ok(())
}

/// eframe drops it as it exits, even after Cmd-Q. That cancels the job, and then stops the pool.
struct App {
    folder: PathBuf,
    job: Option<Job>,
    pool: ThreadPool,
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        egui::CentralPanel::default().show(ui, |ui| {
            ui.horizontal(|ui| self.buttons(ui));
            let Some(job) = &self.job else { return };
            let progress = job.progress();
            ui.add(ProgressBar::new(progress.fraction()).text(progress.to_string()));
            let (height, lines) = (ui.text_style_height(&TextStyle::Monospace), &progress.lines);
            ScrollArea::both().auto_shrink(false).show_rows(ui, height, lines.len(), |ui, rows| {
                ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Extend);
                lines[rows].iter().for_each(|line| _ = ui.monospace(line));
            });
        });
    }
}

impl App {
    fn buttons(&mut self, ui: &mut egui::Ui) {
        let is_running = self.job.as_ref().is_some_and(|job| !job.progress().is_done());
        let mut button = |is_enabled, text| {
            ui.add_enabled(is_enabled, Button::new(text).min_size([72.0, 24.0].into())).clicked()
        };
        let (hash, cancel) = (button(!is_running, "Hash"), button(is_running, "Cancel"));
        if button(true, "Quit") {
            ui.ctx().send_viewport_cmd(ViewportCommand::Close);
        } else if hash {
            self.job = Some(Job::start(self.folder.clone(), self.pool.runner(), ui.ctx().clone()));
        } else if cancel {
            self.job = None;
            println!("cancelled");
        }
        ui.label(self.folder.display().to_string());
    }
}
