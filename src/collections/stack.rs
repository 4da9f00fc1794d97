//! A list that any thread can add to without waiting, and that is emptied all at once.
//!
//! It allocates for each value, so it is for rare paths. Unlike a queue, it takes only one word
//! while it is empty.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicPtr;

pub(crate) struct Stack<T> {
    newest: AtomicPtr<Node<T>>,
    /// Values pass between threads as they do through a mutex.
    values: PhantomData<std::sync::Mutex<T>>,
}

struct Node<T> {
    value: T,
    older: *mut Self,
}

impl<T> Stack<T> {
    pub(crate) fn new() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()), values: PhantomData }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.newest.load(Acquire).is_null()
    }

    pub(crate) fn push(&self, value: T) {
        let mut older = self.newest.load(Relaxed);
        let node = Box::into_raw(Box::new(Node { value, older }));
        while let Err(newer) = self.newest.compare_exchange(older, node, Release, Relaxed) {
            older = newer;
            // SAFETY: no other thread has seen the node yet.
            unsafe { (*node).older = older };
        }
    }

    /// Removes all values, and returns them with the oldest first.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = T> + use<T> {
        let (mut values, mut next) = (Vec::new(), self.newest.swap(ptr::null_mut(), Acquire));
        while !next.is_null() {
            // SAFETY: the nodes came from boxes, and the swap made them ours alone.
            let node = unsafe { Box::from_raw(next) };
            next = node.older;
            values.push(node.value);
        }
        values.into_iter().rev()
    }
}

impl<T> Drop for Stack<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            drop(self.take_all());
        }
    }
}
