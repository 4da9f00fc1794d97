//! The pump under a `RunLoop`, under a host's loop, and in Windows' own modal loops.
//! `scripts/test` runs these under Wine.

#![cfg(windows)]
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod observers;
mod support;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use message_loop::testing::{check_hosted_loop, check_pump};
use message_loop::{RunError, RunLoop};
use message_loop_win32::{MSG, MessageObserver, Win32Pump};
use support::{
    Owner, host_loop, local, log, new_loop, note, post_message, quit, take_message, window,
};
use windows_sys::Win32::UI::WindowsAndMessaging::*;
use windows_sys::w;

const MS: Duration = Duration::from_millis(1);

#[test]
fn the_pump_keeps_the_contract_under_a_run_loop() {
    check_pump(Win32Pump::new);
}

#[test]
fn the_pump_keeps_the_contract_under_a_hosts_loop() {
    let main = new_loop();
    let runner = main.task_runner();
    let suite = thread::spawn(move || {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| check_hosted_loop(&runner)));
        runner.post_task(quit).unwrap();
        outcome
    });
    host_loop();
    suite.join().unwrap().unwrap();
}

/// Posts a task, a timer and a teardown, and enters `modal`. A timer calls `close` until it ends.
fn work_behind(modal: fn(), close: fn()) {
    local().post_non_nestable_task(|| note("teardown")).unwrap();
    local().post_non_nestable_task(quit).unwrap();
    local().post_task(|| note("task")).unwrap();
    local().post_delayed_task(20 * MS, || note("timer")).unwrap();
    let closer = local().timer(move |_| close());
    closer.start_repeating(50 * MS);
    modal();
    note("closed");
}

fn expect_work_behind(start: fn()) {
    Owner::RunLoop.run(start);
    assert_eq!(log(), ["task", "timer", "closed", "teardown"]);
}

fn show_menu() {
    unsafe {
        let menu = CreatePopupMenu();
        AppendMenuW(menu, MF_STRING, 1, w!("Item"));
        TrackPopupMenu(menu, 0, 10, 10, 0, window(), null());
    }
}

fn end_menu() {
    unsafe { EndMenu() };
}

#[test]
fn tasks_and_timers_run_behind_a_menu() {
    expect_work_behind(|| post_message(|| work_behind(show_menu, end_menu)));
}

#[test]
fn tasks_and_timers_run_behind_a_menu_that_a_message_from_another_thread_opens() {
    expect_work_behind(|| {
        let handler: fn() = || work_behind(show_menu, end_menu);
        let target = window() as usize;
        let send = move || unsafe { SendNotifyMessageW(target as _, WM_APP, handler as usize, 0) };
        assert_ne!(thread::spawn(send).join().unwrap(), 0);
    });
}

#[test]
fn tasks_and_timers_run_during_a_window_drag() {
    let start = || {
        post_message(|| {
            work_behind(
                || unsafe {
                    ShowWindow(window(), SW_SHOWNOACTIVATE);
                    SendMessageW(window(), WM_SYSCOMMAND, SC_MOVE as usize, 0);
                },
                || _ = unsafe { PostMessageW(window(), WM_KEYDOWN, 0x1b, 0) },
            );
        });
    };
    expect_work_behind(start);
}

const TITLE: *const u16 = w!("message-loop's test");

fn show_message_box() {
    unsafe { MessageBoxW(window(), w!("Text"), TITLE, MB_OK) };
}

fn close_message_box() {
    unsafe { PostMessageW(FindWindowW(null(), TITLE), WM_CLOSE, 0, 0) };
}

#[test]
fn a_task_may_allow_tasks_behind_its_message_box() {
    for owner in Owner::BOTH {
        let modal = || local().allow_nested_tasks(show_message_box);
        owner.run(|| local().post_task(move || work_behind(modal, close_message_box)).unwrap());
        assert_eq!(log(), ["task", "timer", "closed", "teardown"], "under {owner:?}");
    }
}

/// A foreign loop that ends when the queue is empty.
fn brief_modal_loop() {
    while let Some(message) = take_message() {
        unsafe { DispatchMessageW(&message) };
    }
    note("closed");
}

#[test]
fn a_tasks_modal_loop_runs_no_task_unless_allowed() {
    for owner in Owner::BOTH {
        let task = || {
            local().post_task(|| note("task")).unwrap();
            local().post_task(quit).unwrap();
            post_message(|| note("message"));
            brief_modal_loop();
        };
        owner.run(|| local().post_task(task).unwrap());
        assert_eq!(log(), ["message", "closed", "task"], "under {owner:?}");
    }
}

#[test]
fn a_messages_modal_loop_runs_no_task_where_its_run_does_not() {
    let task = || {
        local().post_task(|| note("task")).unwrap();
        local().post_task(quit).unwrap();
        post_message(brief_modal_loop);
        RunLoop::new().run_until_idle().unwrap();
    };
    Owner::RunLoop.run(|| local().post_task(task).unwrap());
    assert_eq!(log(), ["closed", "task"]);
}

fn repost() {
    local().post_task(repost).unwrap();
}

#[test]
fn endless_tasks_let_through_a_message_of_the_lowest_rank() {
    extern "system" fn tick(_: *mut std::ffi::c_void, _: u32, id: usize, _: u32) {
        unsafe { KillTimer(null_mut(), id) };
        note("WM_TIMER");
        local().post_task(quit).unwrap();
    }
    for owner in Owner::BOTH {
        owner.run(|| {
            repost();
            unsafe { SetTimer(null_mut(), 0, 20, Some(tick)) };
        });
        assert_eq!(log(), ["WM_TIMER"], "under {owner:?}");
    }
}

#[test]
fn endless_messages_and_endless_tasks_let_each_other_and_timers_through() {
    fn echo() {
        if !support::has_noted("timer") {
            return post_message(echo);
        }
        note("message");
        quit();
    }
    for owner in Owner::BOTH {
        owner.run(|| {
            repost();
            echo();
            local().post_delayed_task(20 * MS, || note("timer")).unwrap();
        });
        assert_eq!(log(), ["timer", "message"], "under {owner:?}");
    }
}

#[test]
fn a_flood_of_posts_puts_one_message_in_the_queue() {
    let main = new_loop();
    (0..20_000).for_each(|_| main.task_runner().post_task(|| {}).unwrap());
    // Each of these wakes the pump.
    (0..100).for_each(|_| local().allow_nested_tasks(|| {}));
    assert_eq!(std::iter::from_fn(take_message).count(), 1);
}

#[test]
fn a_wake_that_a_foreign_loop_threw_away_costs_no_later_one() {
    let main = new_loop();
    let (runner, run) = (main.task_runner(), RunLoop::new());
    let quit = run.quit_handle();
    let quit_from_afar = move || {
        thread::sleep(20 * MS);
        quit.quit();
    };
    runner.post_task(|| drop(thread::spawn(quit_from_afar))).unwrap();
    assert!(take_message().is_some());
    run.run().unwrap();
}

#[test]
fn an_idle_loop_makes_no_wake_ups_under_a_hosts_loop() {
    let _main = new_loop();
    local().post_delayed_task(Duration::from_secs(100_000_000), || {}).unwrap();
    local().post_delayed_task(5 * MS, quit).unwrap();
    host_loop();
    // A tick may have been under way as the timer was set anew.
    thread::sleep(50 * MS);
    brief_modal_loop();
    let start = Instant::now();
    while start.elapsed() < 200 * MS {
        assert!(take_message().is_none());
        thread::sleep(10 * MS);
    }
}

#[test]
fn observers_see_each_message_and_may_handle_it() {
    struct Spy(Rc<Cell<ControlFlow<()>>>);

    impl MessageObserver for Spy {
        fn before_dispatch(&self, _: &MSG) -> ControlFlow<()> {
            note("before");
            self.0.get()
        }

        fn after_dispatch(&self, _: &MSG) {
            note("after");
        }
    }

    let (main, verdict) = (new_loop(), Rc::new(Cell::new(ControlFlow::Continue(()))));
    let deliver = || {
        local().post_task(|| {}).unwrap();
        post_message(|| note("dispatched"));
        RunLoop::new().run_until_idle().unwrap();
        log()
    };
    deliver();
    let subscription = main.pump().observe_messages(Spy(Rc::clone(&verdict)));
    assert_eq!(deliver(), ["before", "dispatched", "after"]);
    verdict.set(ControlFlow::Break(()));
    assert_eq!(deliver(), ["before", "after"]);
    drop(subscription);
    assert_eq!(deliver(), ["dispatched"]);

    let ui = main.local_runner();
    ui.pump().observe_messages(Spy(Rc::clone(&verdict))).detach();
    drop(main);
    ui.pump().observe_messages(Spy(Rc::clone(&verdict))).detach();
    assert_eq!(Rc::strong_count(&verdict), 1, "a closed loop keeps no observer");
}

#[test]
fn a_nested_run_passes_wm_quit_on_and_the_outermost_uses_it_up() {
    for owner in Owner::BOTH {
        let task = || {
            quit();
            assert!(matches!(RunLoop::new().run(), Err(RunError::Pump(_))));
            note("inner ended");
        };
        owner.run(|| local().post_task(task).unwrap());
        assert_eq!(log(), ["inner ended"]);
        assert!(std::iter::from_fn(take_message).all(|message| message.message != WM_QUIT));
    }
}

#[test]
fn a_panic_never_crosses_windows() {
    let main = new_loop();
    let fail = || local().post_task(|| panic::resume_unwind(Box::new("on purpose"))).unwrap();
    fail();
    brief_modal_loop();
    assert_eq!(main.pump().take_panic().unwrap().message(), "on purpose");

    post_message(|| {
        local().post_task(|| panic::resume_unwind(Box::new("behind a menu"))).unwrap();
        local().post_task(end_menu).unwrap();
        show_menu();
    });
    let payload = panic::catch_unwind(|| drop(RunLoop::new().run())).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"behind a menu"));
}

#[test]
fn a_nested_run_until_wm_quit_uses_it_up_too() {
    fn nest() {
        unsafe { PostQuitMessage(3) };
        let ui = message_loop::TypedLocalRunner::<Win32Pump>::current().unwrap();
        assert_eq!(ui.pump().run_until_quit_message().unwrap(), 3);
        let go_on = || {
            note("outer went on");
            quit();
        };
        local().post_delayed_task(20 * MS, go_on).unwrap();
    }
    for owner in Owner::BOTH {
        owner.run(|| local().post_task(nest).unwrap());
        owner.run(|| post_message(nest));
        assert_eq!(log(), ["outer went on"; 2], "under {owner:?}");
    }
}
