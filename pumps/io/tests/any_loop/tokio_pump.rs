//! IO on the tokio pump.

#[path = "../io/nesting.rs"]
mod nesting;
mod suite;

use message_loop::MessageLoop;
use message_loop_tokio::TokioPump;
use suite::*;

fn io_loop() -> Io {
    Io::new(MessageLoop::with_pump(TokioPump::new().unwrap()))
}
