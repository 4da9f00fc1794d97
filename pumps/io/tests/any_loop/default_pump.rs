//! IO on the default pump, whose loop then sleeps in the reactor.

#[path = "../io/nesting.rs"]
mod nesting;
mod suite;

use message_loop::MessageLoop;
use suite::*;

fn io_loop() -> Io {
    Io::new(MessageLoop::new())
}

#[test]
fn a_loop_that_sleeps_in_its_reactor_keeps_the_contract() {
    let thread = message_loop::Thread::spawn("default").unwrap();
    let watch = || {
        let reactor = message_loop_io::Reactor::current().unwrap();
        reactor.watch(support::Quiet, message_loop_io::Interest::Read, |_, _| {}).unwrap().detach();
    };
    thread.task_runner().post_task(watch).unwrap();
    message_loop::testing::check_hosted_loop(&thread.task_runner());
}
