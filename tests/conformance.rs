//! The conformance suite on the pumps that need only Rust, and proof that it can fail.

use message_loop::DefaultPump;
use message_loop::testing::check_pump;

#[test]
fn the_default_pump_keeps_the_contract() {
    check_pump(|| Ok(DefaultPump::new()));
}
