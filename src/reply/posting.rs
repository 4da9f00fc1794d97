//! Telling a task that is refused from one that was accepted and dropped later. The reply of the
//! first is dropped uncalled, and that of the second is given an error.

use std::cell::Cell;

thread_local!(static POSTING: Cell<usize> = const { Cell::new(0) });

/// Calls `post`, which posts the task of the reply that `id` stands for. No id is zero.
#[inline(always)]
pub(super) fn mark<R>(id: usize, post: impl FnOnce() -> R) -> R {
    struct Restore(usize);

    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            POSTING.set(self.0);
        }
    }

    let _restore = Restore(POSTING.replace(id));
    post()
}

/// Whether this thread is in the middle of posting that reply's task.
#[inline]
pub(super) fn is(id: usize) -> bool {
    POSTING.get() == id
}
