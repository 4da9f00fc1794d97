#![doc = include_str!("../README.md")]

mod probe;
mod pump;
mod runtime;

pub use pump::TokioPump;
