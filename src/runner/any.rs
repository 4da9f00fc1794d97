//! Taking any kind of runner as an argument.

use crate::{LocalRunner, PoolRunner, Sequence, TaskRunner, TypedLocalRunner, TypedRunner};

/// Anything that tasks can be posted to: one of this crate's runners, or a [`Sequence`].
pub trait AnyRunner: sealed::Sealed {}

pub(crate) mod sealed {
    /// Users cannot open it, since it may hold a pool's runner, which keeps no order.
    #[derive(Debug)]
    pub struct Destination(pub(crate) crate::TaskRunner);

    pub trait Sealed {
        fn destination(&self) -> Destination;
    }
}

macro_rules! any_runner {
    ($($runner:ident $(<$pump:ident>)?: |$this:ident| $get:expr,)*) => {$(
        impl $(<$pump>)? AnyRunner for $runner $(<$pump>)? {}

        impl $(<$pump>)? sealed::Sealed for $runner $(<$pump>)? {
            fn destination(&self) -> sealed::Destination {
                let $this = self;
                sealed::Destination($get)
            }
        }
    )*};
}

any_runner! {
    TaskRunner: |this| this.clone(),
    TypedRunner<P>: |this| TaskRunner::clone(this),
    LocalRunner: |this| this.task_runner(),
    TypedLocalRunner<P>: |this| this.task_runner(),
    PoolRunner: |this| this.runner.clone(),
    Sequence: |this| this.task_runner(),
}
