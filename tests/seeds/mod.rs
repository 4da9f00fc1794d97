//! The seeds of a random test. `SEED` sets the first, and `SEEDS` how many.

use std::env;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;

/// Calls `check` once for each seed, and names the seed that fails.
pub fn for_each(default_count: u64, check: impl Fn(&mut Rng)) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let first = number("SEED").unwrap_or(0);
    for seed in first..first + number("SEEDS").unwrap_or(default_count) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "to repeat this failure, set SEED={seed} SEEDS=1");
    }
}
