//! Compiles the code in the manual that needs this package's libraries.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tokio.md")]
struct Manual;
