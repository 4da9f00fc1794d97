//! The pump on a real display. `scripts/test` runs these under Xvfb, weston and Wine.

#![cfg(any(target_os = "linux", windows))]

#[cfg(target_os = "linux")]
mod click;
mod io;
#[cfg(windows)]
mod modal;
mod support;

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use message_loop::testing::check_hosted_loop;
use message_loop::{LocalRunner, MessageLoop, RunError, RunLoop, Thread};
use message_loop_winit::WinitPump;
use support::{App, Event, TIMEOUT, event_loop, in_own_process, on_ui, run_app_beside, run_beside};
use winit::event::StartCause;
use winit::event_loop::ControlFlow;

#[test]
#[ignore = "needs a display"]
fn the_pump_keeps_the_contract() {
    in_own_process(|| drop(run_beside(|ui, _| check_hosted_loop(ui))));
}

#[test]
#[ignore = "needs a display"]
fn the_pump_keeps_the_contract_with_wakes_that_the_application_ignores() {
    in_own_process(|| {
        let event_loop = event_loop();
        let pump = WinitPump::with_wake(&event_loop, || Some(Event::Number(7)));
        let app = run_app_beside(pump, event_loop, App::default(), |ui| check_hosted_loop(ui));
        assert!(!app.numbers.is_empty() && app.numbers.iter().all(|&number| number == Some(7)));
    });
}

/// On macOS, Cmd-Q ends the process between the two.
#[test]
#[ignore = "needs a display"]
fn the_loop_is_destroyed_after_exiting_and_before_run_app_returns() {
    struct Note(mpsc::Sender<&'static str>);

    impl Drop for Note {
        fn drop(&mut self) {
            let ui = message_loop::TypedLocalRunner::<WinitPump<App>>::current().unwrap();
            ui.pump().with_app(|_, event_loop| assert!(event_loop.exiting()));
            self.0.send("task dropped").unwrap();
        }
    }

    in_own_process(|| {
        let (note, notes) = mpsc::channel();
        run_beside(|ui, _| {
            let held = Note(note.clone());
            ui.post_delayed_task(Duration::from_secs(3600), |_| drop(held)).unwrap();
            let on_exit = move || {
                LocalRunner::current().unwrap().post_task(|| {}).unwrap();
                note.send("exiting").unwrap();
            };
            on_ui(ui, |app, _| app.on_exit = Some(Box::new(on_exit)));
        });
        assert_eq!(Vec::from_iter(notes.try_iter()), ["exiting", "task dropped"]);
    });
}

#[test]
#[ignore = "needs a display"]
fn the_application_sees_its_own_user_events_and_no_wake() {
    in_own_process(|| {
        let app = run_beside(|ui, proxy| {
            for number in 0..100 {
                on_ui(ui, |_, _| ());
                // `None` is also what the pump wakes with.
                proxy.send_event((number % 2 == 0).then_some(Event::Number(number))).unwrap();
            }
            while on_ui(ui, |app, _| app.numbers.len()) < 100 {}
        });
        assert!(app.numbers.iter().flatten().copied().eq((0..100).step_by(2)));
        assert_eq!(app.numbers.len(), 100);
    });
}

#[test]
#[ignore = "needs a display"]
fn timers_leave_the_applications_control_flow_as_it_chose() {
    in_own_process(|| {
        run_beside(|ui, _| {
            let far = Instant::now() + Duration::from_secs(3600);
            on_ui(ui, move |app, event_loop| {
                event_loop.set_control_flow(ControlFlow::WaitUntil(far));
                app.causes.clear();
            });
            let (fire, fired) = mpsc::channel();
            ui.post_delayed_task(Duration::from_millis(20), move |_| fire.send(()).unwrap())
                .unwrap();
            fired.recv_timeout(TIMEOUT).unwrap();
            let (flow, causes) =
                on_ui(ui, |app, active| (active.control_flow(), app.causes.clone()));
            assert_eq!(flow, ControlFlow::WaitUntil(far));
            assert!(!causes.is_empty());
            for cause in causes {
                let StartCause::WaitCancelled { requested_resume, .. } = cause else {
                    panic!("the loop's deadline showed as {cause:?}");
                };
                assert_eq!(requested_resume, Some(far));
            }
        });
    });
}

#[test]
#[ignore = "needs a display"]
fn the_applications_deadline_is_kept_when_it_is_the_earlier() {
    in_own_process(|| {
        run_beside(|ui, _| {
            ui.post_delayed_task(Duration::from_secs(3600), |_| {}).unwrap();
            let (reach, reached) = mpsc::channel();
            on_ui(ui, |app, event_loop| {
                app.resume_time_reached = Some(reach);
                event_loop.set_control_flow(ControlFlow::wait_duration(Duration::from_millis(20)));
            });
            reached.recv_timeout(TIMEOUT).unwrap();
        });
    });
}

#[test]
#[ignore = "needs a display"]
#[cfg(target_os = "linux")] // Under Wine 8, winit never sleeps even without this pump.
fn an_idle_loop_makes_no_wake_ups_even_with_an_idle_handler() {
    in_own_process(|| {
        run_beside(|ui, proxy| {
            on_ui(ui, |_, _| {
                LocalRunner::current()
                    .unwrap()
                    .on_idle(|| std::ops::ControlFlow::Continue(()))
                    .detach()
            });
            proxy.send_event(Some(Event::Number(0))).unwrap();
            assert_comes_to_rest(ui);
        });
    });
}

/// Such a wake is a callback, after which idle handlers and sleep hooks ask for a wake.
#[test]
#[ignore = "needs a display"]
#[cfg(target_os = "linux")]
fn a_wake_that_reaches_the_application_causes_no_other() {
    in_own_process(|| {
        let event_loop = event_loop();
        let pump = WinitPump::with_wake(&event_loop, || None);
        run_app_beside(pump, event_loop, App::default(), |ui| {
            on_ui(ui, |_, _| {
                let local = LocalRunner::current().unwrap();
                local.on_idle(|| std::ops::ControlFlow::Continue(())).detach();
                local.around_sleep(|| {}, drop).detach();
            });
            assert_comes_to_rest(ui);
        });
    });
}

#[cfg(target_os = "linux")]
fn assert_comes_to_rest(ui: &message_loop::TypedRunner<WinitPump<App>>) {
    let iterations_in_a_while = || {
        let before = on_ui(ui, |app, _| app.causes.len());
        std::thread::sleep(Duration::from_millis(300));
        on_ui(ui, |app, _| app.causes.len()) - before
    };
    // Asking costs one. The first tries may also count what came before.
    assert!((0..20).any(|_| iterations_in_a_while() == 1), "the loop never rests");
}

#[test]
#[ignore = "needs a display"]
fn endless_tasks_and_endless_events_both_progress() {
    in_own_process(|| {
        run_beside(|ui, proxy| {
            ui.post_task(support::repost_for_ever).unwrap();
            // Each echo sends the next, so winit's queue is never empty.
            proxy.send_event(Some(Event::Echo)).unwrap();
            for _ in 0..5 {
                let (tasks, echoes) = on_ui(ui, |app, _| (app.tasks, app.echoes));
                while !on_ui(ui, move |app, _| app.tasks > tasks && app.echoes > echoes) {}
            }
            on_ui(ui, |app, _| app.echo = None);
        });
    });
}

#[test]
#[ignore = "needs a display"]
fn a_nested_run_is_an_error_and_a_second_loan_a_panic() {
    in_own_process(|| {
        run_beside(|ui, _| {
            assert!(matches!(on_ui(ui, |_, _| RunLoop::new().run()), Err(RunError::HostOwned)));
            let refusal = on_ui(ui, |_, _| {
                let ui = message_loop::TypedLocalRunner::<WinitPump<App>>::current().unwrap();
                panic::catch_unwind(AssertUnwindSafe(|| ui.pump().with_app(|_, _| ())))
            });
            assert!(refusal.unwrap_err().downcast::<String>().unwrap().contains("already lent"));
        });
    });
}

fn expect_panic_from_run_app(cause: impl FnOnce(&LocalRunner, &mut App)) {
    let event_loop = event_loop();
    let main = MessageLoop::with_pump(WinitPump::new(&event_loop));
    let mut app = App::default();
    cause(&main.local_runner(), &mut app);
    let run = AssertUnwindSafe(|| drop(main.pump().run_app(event_loop, app)));
    assert_eq!(panic::catch_unwind(run).unwrap_err().downcast_ref(), Some(&"on purpose"));
}

#[test]
#[ignore = "needs a display"]
fn a_tasks_panic_comes_out_of_run_app() {
    in_own_process(|| {
        expect_panic_from_run_app(|ui, _| ui.post_task(|| panic!("on purpose")).unwrap());
    });
}

#[test]
#[ignore = "needs a display"]
fn the_applications_panic_comes_out_of_run_app() {
    in_own_process(|| expect_panic_from_run_app(|_, app| app.panics_before_waiting = true));
}

#[test]
#[ignore = "needs a display"]
fn a_spawned_thread_is_refused_with_the_reason() {
    in_own_process(|| {
        let make_pump = || Ok(WinitPump::<App>::new(&event_loop()));
        let error = Thread::spawn_with_pump("ui", make_pump).unwrap_err();
        assert!(error.to_string().contains("needs a host"), "{error}");
    });
}
