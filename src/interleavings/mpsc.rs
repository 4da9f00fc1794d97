//! The lock-free queue by itself. Under loom its first block has one slot, and the others two.

use std::sync::Arc;

use super::{check, for_each_step, spawn};
use crate::backlog::Backlog;
use crate::collections::mpsc::{self, Receiver, Sender, Sizing};

fn queue() -> (Arc<Sender<u32>>, Receiver<u32>) {
    let (sender, receiver) = mpsc::queue(Sizing::SMALL, &Backlog::new(usize::MAX));
    (Arc::new(sender), receiver)
}

fn send(sender: &Sender<u32>, values: impl IntoIterator<Item = u32>) {
    values.into_iter().for_each(|value| _ = sender.reserve().publish(value));
}

fn receive(receiver: &mut Receiver<u32>) -> Vec<u32> {
    receiver.drain().map(|(_, value)| value).collect()
}

#[test]
fn two_senders_add_blocks_and_keep_their_orders() {
    check(2, || {
        let (sender, mut receiver) = queue();
        let senders = [[0, 1], [10, 11]].map(|values| {
            let sender = Arc::clone(&sender);
            spawn(move || send(&sender, values))
        });
        let mut values = receive(&mut receiver);
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        values.extend(receive(&mut receiver));
        values.sort_by_key(|value| value / 10);
        assert_eq!(values, [0, 1, 10, 11]);
        assert!(receiver.is_drained());
    });
}

#[test]
fn a_sender_reuses_the_slots_that_the_receiver_has_left() {
    check(2, || {
        let (sender, mut receiver) = queue();
        send(&sender, 0..4);
        let other = Arc::clone(&sender);
        let other = spawn(move || send(&other, 4..8));
        let mut values = receive(&mut receiver);
        other.join().unwrap();
        values.extend(receive(&mut receiver));
        assert_eq!(values, Vec::from_iter(0..8));
    });
}

#[test]
fn a_passed_value_comes_before_its_senders_next() {
    check(3, || {
        let (sender, mut receiver) = queue();
        send(&sender, [0]);
        let other = Arc::clone(&sender);
        let other = spawn(move || send(&other, [1, 2]));
        let mut values = Vec::from_iter((0..3).filter_map(|_| Some(receiver.pop()?.1)));
        other.join().unwrap();
        values.extend(receive(&mut receiver));
        assert_eq!(values, [0, 1, 2]);
    });
}

/// The stalled sender starts in each slot of a block. The other fills and empties enough blocks to
/// reuse any that was given up too soon.
#[test]
fn a_stalled_sender_holds_up_nobody_and_finds_its_block() {
    for before in 0..4 {
        for_each_step(|step| {
            check(1, move || {
                let (sender, mut receiver) = queue();
                send(&sender, 0..before);
                let other = Arc::clone(&sender);
                let stalled = step.stall(move || send(&other, [100]));
                let mut values = Vec::new();
                for value in before..12 {
                    send(&sender, [value]);
                    values.extend(receive(&mut receiver));
                    assert_eq!(values.last(), Some(&value));
                }
                let resumed = stalled.resume();
                send(&sender, [12]);
                values.extend(receive(&mut receiver));
                resumed.join().unwrap();
                values.extend(receive(&mut receiver));
                values.sort_by_key(|&value| value == 100);
                assert_eq!(values, Vec::from_iter((0..13).chain([100])));
            });
        });
    }
}

/// A sender that is held just after it has read the tail may have read a later block than its own.
#[test]
fn a_sender_walks_back_through_blocks_that_the_receiver_has_left() {
    check(2, || {
        let (sender, mut receiver) = queue();
        let other = Arc::clone(&sender);
        let other = spawn(move || send(&other, [100]));
        let mut values = Vec::new();
        for pair in [[0, 1], [2, 3], [4, 5]] {
            send(&sender, pair);
            values.extend(receive(&mut receiver));
        }
        other.join().unwrap();
        values.extend(receive(&mut receiver));
        values.sort_by_key(|&value| value == 100);
        assert_eq!(values, [0, 1, 2, 3, 4, 5, 100]);
    });
}
