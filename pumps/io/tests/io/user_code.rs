//! Destructors, wakers and tracing subscribers that panic, or that call back into the pump.

use std::cell::RefCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures_lite::FutureExt;
use message_loop::RunLoop;
use message_loop_io::mio::event::Source;
use message_loop_io::mio::{self, Registry, Token};
use message_loop_io::{Async, Interest, IoPump, Watch};
use tracing::span::{Attributes, Id, Record};

use crate::support::*;

/// Counts its drop, and then panics.
struct PanicsOnDrop(Count);

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        self.0.add();
        panic!("in a destructor");
    }
}

/// A socket that carries a value, and that fails to be re-armed.
struct Faulty<T>(mio::net::TcpStream, T);

impl<T> Source for Faulty<T> {
    fn register(&mut self, registry: &Registry, token: Token, to: mio::Interest) -> io::Result<()> {
        self.0.register(registry, token, to)
    }

    fn reregister(&mut self, _: &Registry, _: Token, _: mio::Interest) -> io::Result<()> {
        Err(io::Error::other("on purpose"))
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.0.deregister(registry)
    }
}

/// Starts a watch whose callback panics, as do the destructors of that callback and of the source.
fn watch_that_panics(pump: &IoPump, drops: &Count) -> std::net::TcpStream {
    let ((ours, peer), captured) = (pair_holding(b"x"), PanicsOnDrop(drops.clone()));
    let source = Faulty(ours, PanicsOnDrop(drops.clone()));
    let watch = pump.watch(source, Interest::Read, move |_, _| {
        let _captured = &captured;
        panic!("in a callback");
    });
    watch.unwrap().detach();
    peer
}

#[track_caller]
fn panic_of<R>(code: impl FnOnce() -> R) -> &'static str {
    *catch_unwind(AssertUnwindSafe(|| drop(code()))).unwrap_err().downcast().unwrap()
}

#[test]
fn a_callback_its_destructor_and_its_sources_may_all_panic() {
    let (main, drops) = (io_loop(), Count::default());
    let _peer = watch_that_panics(main.pump(), &drops);
    assert_eq!(panic_of(|| RunLoop::new().run()), "in a callback");
    assert_eq!(drops.get(), 2);
}

#[test]
fn every_destructor_may_panic_as_the_loop_is_destroyed() {
    let (main, drops) = (io_loop(), Count::default());
    let _peers = [(); 2].map(|()| watch_that_panics(main.pump(), &drops));
    assert_eq!(panic_of(|| drop(main)), "in a destructor");
    assert_eq!(drops.get(), 4);
}

#[test]
fn every_destructor_may_panic_in_a_pump_that_never_had_a_loop() {
    let (pump, drops) = (IoPump::new().unwrap(), Count::default());
    let _peers = [(); 2].map(|()| watch_that_panics(&pump, &drops));
    assert_eq!(panic_of(|| drop(pump)), "in a destructor");
    assert_eq!(drops.get(), 4);
}

#[test]
fn a_waker_that_panics_costs_no_other_future_its_wake() {
    struct Panics(AtomicUsize);

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
            panic!("in a waker");
        }
    }

    for destroy_the_loop in [false, true] {
        let (main, (ours, _peer)) = (io_loop(), pair_holding(b"x"));
        let (stream, wakes) = (Async::new(main.pump(), ours).unwrap(), Arc::new(Panics(0.into())));
        let waker = Waker::from(wakes.clone());
        let mut reads = [(); 3].map(|()| Box::pin(stream.read_with(|_| Ok(()))));
        assert!(reads.iter_mut().all(|it| it.poll(&mut Context::from_waker(&waker)).is_pending()));
        let wake_all = || if destroy_the_loop { drop(main) } else { RunLoop::new().run().unwrap() };
        assert_eq!(panic_of(wake_all), "in a waker");
        assert_eq!(wakes.0.load(SeqCst), 3);
    }
}

#[test]
fn a_tracing_subscriber_may_use_the_watch_that_it_is_warned_of() {
    thread_local!(static WATCH: RefCell<Option<Rc<Watch<Faulty<Count>>>>> = const { RefCell::new(None) });

    struct UsesTheWatch;

    impl tracing::Subscriber for UsesTheWatch {
        fn event(&self, _: &tracing::Event<'_>) {
            if let Some(watch) = WATCH.take() {
                watch.source_mut().1.add();
                watch.end();
            }
        }

        fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
            metadata.target().starts_with("message_loop_io")
        }

        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }

        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    let (main, (ours, _peer), warnings) = (io_loop(), pair(), Count::default());
    let watch = main.pump().watch(Faulty(ours, warnings.clone()), Interest::Read, |_, _| {});
    let watch = Rc::new(watch.unwrap());
    WATCH.set(Some(watch.clone()));
    tracing::subscriber::with_default(UsesTheWatch, || watch.set_interest(Interest::Write));
    assert!(warnings.get() == 1 && watch.has_ended());
}
