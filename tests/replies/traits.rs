//! Which types of the vocabulary may cross threads.

use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;

use message_loop::testing::MockClock;
use message_loop::*;
use static_assertions::{assert_impl_all, assert_not_impl_any};

assert_impl_all!(Barrier: Send, Sync);
assert_impl_all!(CancelToken: Clone, Send, Sync);
assert_impl_all!(ChannelSender<Cell<u8>>: Clone, Send, Sync);
assert_impl_all!(Handler<Cell<u8>>: Clone, Send, Sync);
assert_impl_all!(JoinHandle<u8>: Send, Sync, Unpin);
assert_impl_all!(MockClock: Clone, Send, Sync);
assert_impl_all!(PendingTasks: Send, Sync);
assert_impl_all!(Sleep: Send, Sync, Unpin);
assert_impl_all!(ThreadBound<Rc<u8>>: Send, Sync);

assert_not_impl_any!(JoinHandle<Rc<u8>>: Send);
assert_not_impl_any!(ReplyHandle: Send, Sync);
assert_not_impl_any!(Subscription: Send, Sync);
assert_not_impl_any!(TaskGroup: Send, Sync);
assert_not_impl_any!(Timer: Send, Sync);

assert_impl_all!(SendError<u8>: Error, Send, Sync);
assert_impl_all!(TaskError: Error, Send, Sync);
assert_impl_all!(TimedOut: Error, Send, Sync);
assert_impl_all!(WaitError: Error, Send, Sync);

/// This compiles only while no dependency of ours lets a byte be compared with a type of its own.
#[test]
fn depending_on_the_crate_leaves_type_inference_alone() {
    assert_eq!(b"a"[1..], []);
}
