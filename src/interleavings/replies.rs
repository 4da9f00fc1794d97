//! A reply against the end of either loop.

use std::rc::Rc;

use super::*;
use crate::TaskError;

#[test]
fn a_reply_learns_its_tasks_fate_when_the_worker_dies() {
    explore(|worker, runner, log| {
        let task = log.fated_task();
        let home = spawn(move || {
            let _home = new_loop();
            let run = RunLoop::new();
            let (quit, heard) = (run.quit_handle(), Rc::new(std::cell::Cell::new(None)));
            let hear = Rc::clone(&heard);
            let reply = move |result| {
                hear.set(Some(result));
                quit.quit();
            };
            runner.task(task).reply(reply).post().ok()?;
            run.run().unwrap();
            Some(heard.take().expect("only the reply quits"))
        });
        RunLoop::new().run_until_idle().unwrap();
        drop(worker);
        let heard = home.join().unwrap();
        assert!(matches!(heard, None | Some(Ok(()) | Err(TaskError::Dropped))));
        log.expect_fate(heard == Some(Ok(())));
    });
}

#[test]
fn a_reply_is_dropped_at_home_when_its_own_loop_dies() {
    explore(|_worker, runner, log| {
        let result = log.fated_task();
        run_beside(move |quit| {
            let home = new_loop();
            let token = Rc::new(());
            let capture = Rc::clone(&token);
            let task = move || {
                quit.quit();
                result
            };
            runner.task(task).reply(move |_| drop(capture)).post().unwrap();
            drop(home);
            assert_eq!(Rc::strong_count(&token), 1);
        });
        log.expect_fate(false);
    });
}
