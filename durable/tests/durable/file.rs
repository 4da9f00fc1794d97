//! The SQLite file: its format, its privacy, and files that are not what they should be.

use std::{fs, thread};

use crate::support::*;

/// Written when format 1 was introduced. It must never be regenerated.
const FORMAT_1: &[u8] = include_bytes!("fixtures/format-1-first.db");

pub fn holding(bytes: &[u8]) -> Place {
    let place = Place::sqlite();
    fs::write(&place.location, bytes).unwrap();
    place
}

fn altered(place: Place, sql: &str) -> Place {
    place.db().execute_batch(sql).unwrap();
    place
}

#[track_caller]
fn assert_refused_and_untouched(place: Place, kind: ErrorKind) {
    let before = fs::read(&place.location).unwrap();
    let error = Store::open(&place.location).wait().unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(&place.location));
    assert!(fs::read(&place.location).unwrap() == before);
    assert_eq!(place.files().len(), 1);
}

#[test]
fn a_format_1_file_is_still_read() {
    let place = holding(FORMAT_1);
    let topic = place.open().topic("orders").ok();
    assert_eq!((topic.queues(), &*kept(&topic)), (4, "acknowledged dead retried waiting urgent"));
    let first = &topic.read(1, 1).ok()[0];
    assert_eq!(first.message, Message::new("acknowledged").key("k").label("label").id("id"));

    let group = topic.group("billing").ok();
    assert_eq!(group.dead_letters(0, 9).ok()[0].reason, "poison");
    send_all(&topic, [Message::new("new").key("k")]);
    assert_eq!(topic.read(6, 1).ok()[0].queue, first.queue);
    assert_eq!(drain(&group), "urgent retried waiting new");
}

#[test]
fn a_newer_file_is_refused_and_untouched() {
    let newer = altered(holding(FORMAT_1), "PRAGMA user_version = 3");
    assert_refused_and_untouched(newer, ErrorKind::NewerFormat);
}

#[test]
fn a_foreign_file_is_refused_and_untouched() {
    for text in ["\n", "a few words", &"a long letter\n".repeat(1000)] {
        assert_refused_and_untouched(holding(text.as_bytes()), ErrorKind::Foreign);
    }
    for sql in ["CREATE TABLE theirs (x)", "PRAGMA journal_mode = WAL; CREATE TABLE theirs (x)"] {
        assert_refused_and_untouched(altered(Place::sqlite(), sql), ErrorKind::Foreign);
    }
}

#[test]
fn a_damaged_file_is_refused_and_untouched() {
    const PAGE: usize = 4096;
    assert_refused_and_untouched(holding(&FORMAT_1[..FORMAT_1.len() / 2]), ErrorKind::Damaged);
    assert_refused_and_untouched(
        altered(holding(FORMAT_1), "DROP TABLE ml_ids"),
        ErrorKind::Damaged,
    );
    for page in 1..FORMAT_1.len() / PAGE {
        let mut bytes = FORMAT_1.to_vec();
        bytes[page * PAGE..][..PAGE].fill(0xaa);
        assert_refused_and_untouched(holding(&bytes), ErrorKind::Damaged);
    }
}

#[test]
fn damage_found_later_stops_all_writing() {
    let place = altered(holding(FORMAT_1), "DELETE FROM ml_messages");
    let topic = place.open().topic("orders").ok();
    assert_eq!(topic.group("billing").ok().pull(1, NOW).refused(), ErrorKind::Damaged);
    assert_eq!(topic.send(Message::new("more")).refused(), ErrorKind::Damaged);
}

#[test]
#[cfg(unix)]
fn the_file_and_its_side_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    for place in [Place::sqlite(), holding(b"")] {
        let topic = place.topic(1);
        send(&topic, "secret");
        topic.group("g").ok();
        let mode =
            |file: &std::path::PathBuf| file.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(place.files().iter().map(mode).collect::<Vec<_>>(), [0o600; 4]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_files_name_is_only_a_name() {
    use std::os::unix::ffi::OsStrExt;
    let directory = tempfile::TempDir::new().unwrap();
    for name in [&b"file:a?mode=memory"[..], b":memory:", b"caf\xe9 %20\n", &[b'x'; 245]] {
        let path = directory.path().join(std::ffi::OsStr::from_bytes(name));
        let store = Store::open(&path).ok();
        let topic = store.topic("topic").ok();
        send(&topic, "a");
        assert_eq!(drain(&topic.group("g").ok()), "a");
        store.backup(path.with_extension("b")).ok();
        store.close().ok();
        assert!(path.metadata().unwrap().len() > 0);
    }
    assert_eq!(Store::open(directory.path()).refused(), ErrorKind::Foreign);
    assert_eq!(Store::open(directory.path().join("no/such")).refused(), ErrorKind::Engine);
}

#[test]
fn a_url_is_never_taken_for_a_file_or_echoed() {
    let error = Store::open("amqp://user:hunter2@127.0.0.1").wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(!format!("{error:?}").contains("hunter2"));
    #[cfg(not(feature = "nats"))]
    assert_eq!(Store::open("nats://127.0.0.1").refused(), ErrorKind::Unsupported);
}

#[test]
fn several_stores_can_make_one_file_at_once() {
    for _ in 0..10 {
        let place = Place::sqlite();
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| send(&place.topic(1), "a"))))
        });
        assert_eq!(kept(&place.topic(1)), "a a a a");
    }
}
