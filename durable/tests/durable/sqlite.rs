//! What only SQLite offers: urgent messages, and writes that commit with the acknowledgement.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::support::*;

fn express_topic(queues: u32) -> (Store, Topic) {
    let store = Store::in_memory().ok();
    store.sql(|db| Ok(db.execute_batch("CREATE TABLE mine (n INTEGER)")?)).ok();
    let topic = store.topic_with("topic", TopicOptions::new().queues(queues)).ok();
    (store, topic)
}

fn insert(db: &rusqlite::Connection) -> Result<(), HandlerError> {
    Ok(db.execute_batch("INSERT INTO mine VALUES (1)")?)
}

fn inserted(store: &Store) -> i64 {
    store.sql(|db| Ok(db.query_row("SELECT count(*) FROM mine", [], |row| row.get(0))?)).ok()
}

#[test]
fn an_urgent_message_goes_ahead_but_not_within_its_key() {
    let (_, topic) = express_topic(1);
    let keyed = |body: &str| Message::new(body).key(&body[..1]);
    send_all(&topic, ["a1", "b1", "a2", "b2"].map(keyed));
    send_all(&topic, [Message::new("alarm").urgent(), keyed("b3").urgent(), keyed("b4")]);
    assert_eq!(drain(&topic.group("g").ok()), "b1 b2 alarm b3 a1 a2 b4");
}

#[test]
fn an_urgent_message_passes_a_long_backlog() {
    let (_, topic) = express_topic(8);
    let group = topic.group("g").ok();
    send_all(&topic, (0..10_000).map(|_| Message::new("ordinary")));
    next(&group).ack().ok();
    send_all(&topic, [Message::new("alarm").urgent()]);
    assert_eq!(text(&next(&group).message), "alarm");
    assert_eq!(group.backlog().ok(), 10_000);
}

#[test]
fn any_mix_of_urgency_failure_and_trimming_keeps_each_keys_order() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = TopicOptions::new().queues(3).retention(Retention::Acknowledged(NOW));
        let topic = Store::in_memory().ok().topic_with("topic", options).ok();
        let group = topic.group_with("g", no_back_off().attempts(u32::MAX)).ok();
        let mut unfinished = HashMap::<String, Vec<u64>>::new();
        let mut held = Vec::new();
        for step in 0.. {
            match random.u8(..6) {
                0 | 1 if step < 300 => {
                    let key = random.u8(..8).to_string();
                    let mut message = Message::new("").key(&key);
                    message.urgent = random.u8(..5) == 0;
                    unfinished.entry(key).or_default().push(topic.send(message).ok().offset);
                }
                2 => held.extend(group.pull(2, NOW).ok()),
                3 => topic.trim().ok(),
                _ if held.is_empty() => {}
                choice => {
                    let delivery = held.swap_remove(random.usize(..held.len()));
                    let offsets =
                        unfinished.get_mut(delivery.message.key.as_ref().unwrap()).unwrap();
                    assert_eq!(delivery.offset, offsets[0], "seed {seed}");
                    if choice == 4 {
                        delivery.fail("by chance").ok();
                    } else {
                        offsets.remove(0);
                        delivery.ack().ok();
                    }
                }
            }
            let left = unfinished.values().map(Vec::len).sum::<usize>();
            assert_eq!(group.backlog().ok(), left as u64, "seed {seed}");
            assert!(step < 100_000, "seed {seed} does not finish");
            if step >= 300 && left == 0 {
                break;
            }
        }
    }
}

#[test]
fn writes_commit_with_the_acknowledgement_or_not_at_all() {
    let (store, topic) = express_topic(1);
    send(&topic, "a");
    let group = topic.group_with("g", no_back_off()).ok();
    let with_insert = || {
        let mut delivery = next(&group);
        delivery.write_with_ack(insert);
        delivery
    };
    with_insert().fail("changed my mind").ok();
    let mut delivery = with_insert();
    delivery.write_with_ack(|_| Err("no".into()));
    assert_eq!(delivery.ack().refused(), ErrorKind::RolledBack);
    let mut delivery = with_insert();
    delivery.write_with_ack(|_| panic!("on purpose"));
    assert_eq!(delivery.ack().wait().unwrap_err().to_string(), "panicked: on purpose");
    assert_eq!(inserted(&store), 0);

    with_insert().ack().ok();
    assert_eq!((inserted(&store), group.backlog().ok()), (1, 0));
}

#[test]
fn a_member_that_lost_its_lease_cannot_commit() {
    let place = Place::sqlite();
    let store = place.open();
    store.sql(|db| Ok(db.execute_batch("CREATE TABLE mine (n INTEGER)")?)).ok();
    let topic = store.topic("topic").ok();
    send(&topic, "a");
    let group = topic.group_with("g", GroupOptions::new().lease(10 * PATIENCE)).ok();
    let mut stale = next(&group);
    // As if the holder could no longer be found, and its lease was over.
    place.db().execute("UPDATE ml_heads SET due = 1, holder = 0", []).unwrap();
    let mut fresh = next(&place.topic(1).group("g").ok());

    stale.write_with_ack(insert);
    fresh.write_with_ack(insert);
    assert_eq!(stale.ack().refused(), ErrorKind::LeaseLost);
    fresh.ack().ok();
    assert_eq!(inserted(&store), 1);
}

#[test]
fn a_clock_that_is_put_back_does_not_lengthen_a_back_off() {
    let place = Place::sqlite();
    let topic = place.topic(1);
    send(&topic, "a");
    let group = topic.group_with("g", GroupOptions::new().back_off(SHORT_LEASE, HOUR)).ok();
    next(&group).fail("once").ok();
    // As if that had happened while the clock was a year ahead.
    let shift = "BEGIN IMMEDIATE; UPDATE ml_heads SET due = due + 31536000000;
                 UPDATE ml_clock SET latest = latest + 31536000000; COMMIT";
    place.db().execute_batch(shift).unwrap();
    assert_eq!(next(&group).attempt(), 2);
}

#[test]
fn your_own_sql_cannot_disturb_the_store() {
    let (store, topic) = express_topic(1);
    send(&topic, "a");
    for sql in [
        "COMMIT",
        "RELEASE ml_user",
        "PRAGMA user_version = 9",
        "DELETE FROM ML_Messages",
        "DROP TABLE ml_heads",
        "CREATE TABLE ml_mine (x)",
    ] {
        let refused = store.sql(move |db| Ok(db.execute_batch(sql)?)).refused();
        assert_eq!(refused, ErrorKind::RolledBack, "{sql}");
    }
    let inner = topic.clone();
    assert_eq!(store.sql(move |_| Ok(inner.access().wait()?)).refused(), ErrorKind::RolledBack);
    assert_eq!(drain(&topic.group("g").ok()), "a");
}

#[test]
fn a_write_that_ends_the_transaction_still_leads_to_a_dead_letter() {
    let (store, topic) = express_topic(1);
    store.sql(|db| Ok(db.execute_batch("CREATE TABLE strict (n NOT NULL)")?)).ok();
    send(&topic, "a");
    let group = topic.group_with("g", no_back_off().attempts(1).lease(SHORT_LEASE)).ok();
    let mut delivery = next(&group);
    delivery
        .write_with_ack(|db| Ok(db.execute_batch("INSERT OR ROLLBACK INTO strict VALUES (NULL)")?));
    assert_eq!(delivery.ack().refused(), ErrorKind::Engine);
    assert_eq!((drain(&group), group.dead_letters(0, 9).ok().len()), (String::new(), 1));
}

#[test]
fn sends_never_block_and_are_refused_past_the_limit() {
    let (store, topic) = express_topic(1);
    topic.set_access(Access::ReadOnly).ok();
    let (resume, paused) = mpsc::channel();
    let stall = store.sql(move |_| Ok(paused.recv()?));
    let large = || topic.send(Message::new(vec![0; Message::MAX_BODY]));
    let accepted: Vec<_> = (0..268).map(|_| large()).collect();
    assert_eq!(large().refused(), ErrorKind::Busy);

    resume.send(()).unwrap();
    stall.ok();
    accepted.into_iter().for_each(|send| assert_eq!(send.refused(), ErrorKind::Denied));
    topic.set_access(Access::ReadWrite).ok();
    assert_eq!(large().ok().offset, 1);
}

#[test]
fn replicas_are_refused() {
    let topic = Store::in_memory().ok().topic_with("t", TopicOptions::new().replicas(3));
    assert_eq!(topic.refused(), ErrorKind::Unsupported);
}

/// A job that keeps the store's thread until it is dropped.
struct Gate {
    reached: mpsc::Receiver<()>,
    _open: mpsc::Sender<()>,
}

impl Gate {
    fn queue(store: &Store) -> Self {
        let ((reach, reached), (_open, opened)) = (mpsc::channel(), mpsc::channel());
        drop(store.sql(move |_| {
            reach.send(())?;
            opened.recv().unwrap_err();
            Ok(())
        }));
        Self { reached, _open }
    }

    /// Once it is reached, the jobs that follow will share a transaction.
    fn reached(self) -> Self {
        self.reached.recv_timeout(PATIENCE).unwrap();
        self
    }
}

/// As when a consumer stops and its store is closed.
#[test]
fn a_pull_that_is_abandoned_as_it_commits_gives_its_message_back_even_to_a_closing_store() {
    let place = Place::sqlite();
    let store = place.open();
    let topic = store.topic("topic").ok();
    send(&topic, "a");
    let (group, before) = (topic.group("g").ok(), Gate::queue(&store).reached());
    let (pull, after) = (group.pull(1, PATIENCE), Gate::queue(&store));
    drop(before);
    let after = after.reached();
    drop(pull);
    let closed = store.close();
    drop(after);
    closed.ok();
    assert_eq!(next(&place.topic(1).group("g").ok()).attempt(), 1);
}

#[test]
fn a_pull_that_is_abandoned_before_it_runs_takes_nothing_under_at_most_once() {
    let store = Store::in_memory().ok();
    let topic = store.topic("topic").ok();
    send(&topic, "a");
    let group = topic.group_with("g", GroupOptions::new().at_most_once()).ok();
    let gate = Gate::queue(&store).reached();
    drop(group.pull(1, PATIENCE));
    drop(gate);
    assert_eq!(drain(&group), "a");
}

#[test]
fn no_write_commits_without_its_acknowledgement_after_a_rollback() {
    let store = Store::in_memory().ok();
    let tables = "CREATE TABLE seen (n UNIQUE ON CONFLICT ROLLBACK); INSERT INTO seen VALUES (1);
                  CREATE TABLE mine (n)";
    store.sql(move |db| Ok(db.execute_batch(tables)?)).ok();
    let topic = store.topic("topic").ok();
    send(&topic, "a");
    let mut delivery = next(&topic.group("g").ok());
    delivery.write_with_ack(|db| {
        let _already_there = db.execute("INSERT INTO seen VALUES (1)", []);
        Ok(db.execute_batch("INSERT INTO mine VALUES (1)")?)
    });
    assert_eq!(delivery.ack().refused(), ErrorKind::Engine);
    let count = "SELECT count(*) FROM mine";
    let rows: i64 = store.sql(move |db| Ok(db.query_row(count, [], |row| row.get(0))?)).ok();
    assert_eq!(rows, 0);
}

#[test]
fn a_replayed_urgent_letter_goes_to_the_back() {
    let topic = Store::in_memory().ok().topic("topic").ok();
    let group = topic.group_with("g", GroupOptions::new().attempts(1)).ok();
    send_all(&topic, [Message::new("dead").urgent()]);
    next(&group).fail("no").ok();
    send(&topic, "a b");
    group.replay_dead_letter(group.dead_letters(0, 1).ok()[0].number).ok();
    assert_eq!(drain(&group), "a b dead");
}

#[test]
fn a_pull_ends_on_time_while_a_busy_queue_keeps_filling() {
    let store = Store::in_memory().ok();
    let topic = store.topic_with("topic", TopicOptions::new().queues(2)).ok();
    let group = topic.group("g").ok();
    let keyed = || Message::new("a").key("busy");
    send_all(&topic, [keyed()]);
    let _held = next(&group);

    let mut gate = Gate::queue(&store).reached();
    let mut pull = group.pull(1, Duration::from_millis(100));
    // Every transaction has one send, as under any steady producer.
    for _ in 0..20 {
        drop(topic.send(keyed()));
        let following = Gate::queue(&store);
        thread::sleep(Duration::from_millis(10));
        drop(gate);
        gate = following.reached();
    }
    let answer = futures_util::FutureExt::now_or_never(&mut pull);
    assert!(answer.is_some(), "it is still waiting");
}

#[test]
fn a_close_finishes_a_trim_that_was_accepted() {
    let store = Store::in_memory().ok();
    let keeping = store.topic("topic").ok();
    send_all(&keeping, (0..20_000).map(|_| Message::new("a")));
    let age = Duration::from_millis(100);
    let topic =
        store.topic_with("topic", TopicOptions::new().retention(Retention::MaxAge(age))).ok();
    thread::sleep(2 * age);
    let gate = Gate::queue(&store).reached();
    let (trim, closed) = (topic.trim(), store.close());
    drop(gate);
    closed.ok();
    trim.ok();
}

#[test]
fn a_send_that_waits_for_room_keeps_its_turn_or_is_withdrawn() {
    let (store, topic) = express_topic(1);
    let full = store.topic("full").ok();
    full.set_access(Access::ReadOnly).ok();
    let large = |body: u8| Message::new(vec![body; Message::MAX_BODY]);
    let gate = Gate::queue(&store).reached();
    (0..268).for_each(|_| drop(full.send(large(0))));
    let first = topic.send_when_room(large(1));
    drop(topic.send_when_room(large(2)));
    let small = topic.send_when_room(Message::new([3]));
    assert_eq!(topic.send(Message::new("it fits, but would overtake")).refused(), ErrorKind::Busy);

    drop(gate);
    assert_eq!([first.ok().offset, small.ok().offset], [1, 2]);
    let gate = Gate::queue(&store).reached();
    (0..268).for_each(|_| drop(full.send(large(0))));
    let (late, closed) = (topic.send_when_room(large(4)), store.close());
    drop(gate);
    closed.ok();
    assert_eq!(late.refused(), ErrorKind::Closed);
}

#[test]
fn a_statement_that_ends_the_transaction_fails_no_send_or_acknowledgement() {
    let (store, topic) = express_topic(1);
    store.sql(|db| Ok(db.execute_batch("CREATE TABLE strict (n NOT NULL)")?)).ok();
    send(&topic, "a");
    let group = topic.group("g").ok();
    let (held, gate) = (next(&group), Gate::queue(&store).reached());
    let (acknowledged, sent, pulled) =
        (held.ack(), topic.send(Message::new("b")), group.pull(1, NOW));
    let failing =
        store.sql(|db| Ok(db.execute_batch("INSERT OR ROLLBACK INTO strict VALUES (NULL)")?));
    drop(gate);
    assert_eq!(failing.refused(), ErrorKind::Engine);
    acknowledged.ok();
    assert_eq!(sent.ok().offset, 2);
    let delivery = pulled.ok().pop().unwrap();
    assert_eq!((delivery.offset, delivery.attempt()), (2, 1));
    delivery.ack().ok();
}

fn rows_in_log(place: &Place) -> i64 {
    place.db().query_row("SELECT count(*) FROM ml_messages", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_topic_that_is_opened_during_a_long_deletion_is_a_new_one() {
    let place = Place::sqlite();
    let store = place.open();
    let old = store.topic("topic").ok();
    send_all(&old, (0..5000).map(|_| Message::new("old")));
    // The store's thread is held, so that the calls below all come before the second step.
    let (release, released) = mpsc::channel();
    let held = store.sql(move |_| Ok(released.recv()?));
    let deleted = store.delete_topic("topic");
    let (late, new) = (old.send(Message::new("late")), store.topic("topic"));
    release.send(()).unwrap();
    held.ok();
    let new = new.ok();
    send(&new, "new");
    deleted.ok();
    assert_eq!(late.refused(), ErrorKind::NotFound);
    assert_eq!(kept(&new), "new");
    assert_eq!(rows_in_log(&place), 1);
}

#[test]
fn the_next_open_finishes_a_deletion_that_was_cut_short() {
    let place = Place::sqlite();
    let store = place.open();
    send(&store.topic("before").ok(), "a");
    send_all(&store.topic("topic").ok(), (0..5000).map(|_| Message::new("old")));
    send(&store.topic("after").ok(), "b");
    store.close().ok();
    place.db().execute("DELETE FROM ml_topics WHERE name = 'topic'", []).unwrap();
    let topic = place.topic(1);
    send(&topic, "new");
    eventually(|| rows_in_log(&place) == 3);
    assert_eq!(kept(&topic), "new");
}
