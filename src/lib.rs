//! Threads that own their state and post tasks to each other.
