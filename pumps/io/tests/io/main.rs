//! The IO pump, through its public API.

use message_loop_io::IoPump;

#[test]
fn the_io_pump_keeps_the_contract() {
    message_loop::testing::check_pump(IoPump::new);
}
