//! Random changes to watches, from outside and from inside their callbacks, against a model:
//! only a watch that asks is called, and none that asks for what is ready is left waiting.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::rc::{Rc, Weak};

use message_loop::RunLoop;
use message_loop_io::net::UnixStream;
use message_loop_io::{Interest, Ready, Watch};

use crate::support::io_loop;

struct Socket {
    /// Never asks for anything. The others are started from it.
    keeper: Watch<UnixStream>,
    peer: UnixStream,
    unread: Cell<usize>,
}

struct Watcher {
    socket: usize,
    watch: Watch<UnixStream>,
    asks: Cell<Option<Interest>>,
    is_running: Cell<bool>,
}

struct World {
    sockets: Vec<Socket>,
    watchers: RefCell<Vec<Rc<Watcher>>>,
    random: RefCell<fastrand::Rng>,
    steps_left: Cell<usize>,
    calls: Cell<usize>,
}

impl World {
    fn pick(&self, count: usize) -> usize {
        self.random.borrow_mut().usize(..count)
    }

    fn step(self: &Rc<Self>) {
        let Some(left) = self.steps_left.get().checked_sub(1) else { return };
        self.steps_left.set(left);
        let index = self.pick(self.sockets.len());
        let interest = [Interest::Read, Interest::Write, Interest::ReadWrite][self.pick(3)];
        let watcher = self.random.borrow_mut().choice(self.watchers.borrow().clone());
        let Socket { keeper, peer, unread } = &self.sockets[index];
        match (self.pick(8), watcher) {
            (0, _) => unread.set(unread.get() + (&*peer).write(b"x").unwrap()),
            (1, _) => unread.set(unread.get() - (&*keeper).read(&mut [0; 2]).unwrap_or(0)),
            (2, _) => self.settle(),
            (3, _) | (_, None) => self.start(index, interest),
            (4, Some(ended)) => {
                ended.watch.end();
                ended.asks.set(None);
                self.watchers.borrow_mut().retain(|watcher| !Rc::ptr_eq(watcher, &ended));
            }
            (5, Some(watcher)) => watcher.ask(None),
            (_, Some(watcher)) => watcher.ask(Some(interest)),
        }
    }

    fn start(self: &Rc<Self>, socket: usize, interest: Interest) {
        let world = Rc::downgrade(self);
        let watcher = Rc::new_cyclic(|this: &Weak<Watcher>| {
            let this = this.clone();
            let callback = move |_: &Watch<_>, ready| {
                world.upgrade().unwrap().on_ready(&this.upgrade().unwrap(), ready);
            };
            let watch = self.sockets[socket].keeper.also(interest, callback).unwrap();
            Watcher { socket, watch, asks: Some(interest).into(), is_running: false.into() }
        });
        self.watchers.borrow_mut().push(watcher);
    }

    fn on_ready(self: &Rc<Self>, watcher: &Watcher, ready: Ready) {
        self.calls.set(self.calls.get() + 1);
        let asks = watcher.asks.get().expect("it is paused or has ended");
        assert!(asks != Interest::Read || !ready.is_writable());
        assert!(asks != Interest::Write || !ready.is_readable());
        assert!(!watcher.is_running.replace(true), "it was re-entered");
        if self.pick(4) != 0 {
            watcher.ask(None);
        }
        (0..self.pick(3)).for_each(|_| self.step());
        watcher.is_running.set(false);
    }

    fn settle(&self) {
        RunLoop::new().run_until_idle().unwrap();
        for watcher in self.watchers.borrow().iter().filter(|it| !it.is_running.get()) {
            let has_data = self.sockets[watcher.socket].unread.get() > 0;
            let is_owed = watcher.asks.get().is_some_and(|asks| asks != Interest::Read || has_data);
            assert!(!is_owed, "a watch of a ready source was left waiting");
        }
    }
}

impl Watcher {
    fn ask(&self, interest: Option<Interest>) {
        self.asks.set(interest);
        interest.map_or_else(|| self.watch.pause(), |interest| self.watch.set_interest(interest));
    }
}

#[test]
fn watches_are_level_triggered_whatever_their_callbacks_do() {
    for seed in 0..300 {
        let main = io_loop();
        let socket = |_| {
            let (ours, peer) = UnixStream::pair().unwrap();
            let keeper = main.pump().watch(ours, Interest::Read, |_, _| unreachable!()).unwrap();
            keeper.pause();
            Socket { keeper, peer, unread: 0.into() }
        };
        let world = Rc::new(World {
            sockets: (0..2).map(socket).collect(),
            watchers: RefCell::default(),
            random: fastrand::Rng::with_seed(seed).into(),
            steps_left: 200.into(),
            calls: 0.into(),
        });
        while world.steps_left.get() > 0 {
            world.step();
        }
        world.settle();
        assert!(world.calls.get() > 0, "seed {seed} tested nothing");
    }
}
