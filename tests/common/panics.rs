//! Causing panics, and looking at them.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Once;

/// Panics with "bomb" when it is dropped.
#[derive(Debug)]
pub struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("bomb");
    }
}

/// The message of the panic that `action` must raise.
#[track_caller]
pub fn panic_of<T>(action: impl FnOnce() -> T) -> String {
    let Err(payload) = panic::catch_unwind(AssertUnwindSafe(action)) else {
        panic!("there was no panic");
    };
    match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => payload.downcast_ref::<&str>().unwrap().to_string(),
    }
}

/// Asserts that `misuse` panics with `words`, and blames the line of this call.
#[track_caller]
pub fn assert_panics_here<T>(words: &str, misuse: impl FnOnce() -> T) {
    thread_local!(static BLAMED: RefCell<Option<(String, u32)>> = const { RefCell::new(None) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map(|at| (at.file().to_owned(), at.line()));
            _ = BLAMED.try_with(|blamed| blamed.replace(place));
            print(info);
        }));
    });
    let message = panic_of(misuse);
    let here = Location::caller();
    assert_eq!(BLAMED.take(), Some((here.file().to_owned(), here.line())));
    assert!(message.contains(words), "{message}");
}
