//! What happens to a SQLite file in use: it is copied, moved, made read-only, or fills its disk.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

#[cfg(unix)]
use crate::process::Process;
use crate::process::started;
use crate::support::*;

fn kept_in(path: impl AsRef<Path>) -> String {
    kept(&Store::open(path).ok().topic("topic").ok())
}

#[test]
#[cfg(unix)]
fn nothing_is_confirmed_once_a_file_is_deleted_renamed_or_replaced() {
    for suffix in ["", "-wal", "-shm"] {
        for accident in ["deleted", "renamed", "replaced"] {
            let place = Place::sqlite();
            let store = place.open();
            let topic = store.topic("topic").ok();
            send(&topic, "a");
            let (path, elsewhere) = (place.location.clone() + suffix, place.location.clone() + "2");
            match accident {
                "deleted" => fs::remove_file(&path).unwrap(),
                "renamed" => fs::rename(&path, &elsewhere).unwrap(),
                _ => {
                    fs::write(&elsewhere, "").and_then(|()| fs::rename(&elsewhere, &path)).unwrap()
                }
            }
            assert_eq!(topic.send(Message::new("b")).refused(), ErrorKind::Moved);
            assert_eq!(store.close().refused(), ErrorKind::Moved);
            match (suffix, accident) {
                ("", "renamed") => assert_eq!(kept_in(&elsewhere), "a"),
                ("", _) | ("-wal", "replaced") => {}
                _ => assert_eq!(kept_in(&place.location), "a", "{suffix} was {accident}"),
            }
        }
    }
}

#[test]
#[cfg(unix)]
fn a_close_reports_a_folder_that_was_moved() {
    let parent = tempfile::TempDir::new().unwrap();
    let (before, after) = (parent.path().join("before"), parent.path().join("after"));
    fs::create_dir(&before).unwrap();
    let store = Store::open(before.join("store")).ok();
    send(&store.topic("topic").ok(), "a");
    fs::rename(&before, &after).unwrap();
    assert_eq!(store.close().refused(), ErrorKind::Moved);
    assert_eq!(kept_in(after.join("store")), "a");
}

#[test]
#[ignore = "not a test, but the body of a child process"]
fn visitor() {
    let (role, location) = started();
    if role == "store" {
        Store::open(location).ok().close().ok();
    } else {
        let db = rusqlite::Connection::open(location).unwrap();
        db.execute_batch("CREATE TABLE IF NOT EXISTS visits (n)").unwrap();
    }
    println!(">left");
}

#[cfg(target_os = "linux")]
fn visit(role: &str, place: &Place) {
    assert_eq!(
        Process::start("accidents::visitor", role, place).reports.iter().last().unwrap(),
        "left"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn reading_the_stores_files_loses_no_send_to_a_visitor() {
    for role in ["store", "plain SQLite"] {
        let place = Place::sqlite();
        let store = place.open();
        let topic = store.topic("topic").ok();
        send(&topic, "a");
        place.files().iter().for_each(|file| drop(fs::read(file).unwrap()));
        visit(role, &place);
        send(&topic, "b");
        visit(role, &place);
        store.close().ok();
        assert_eq!(place.files().len(), 1);
        assert_eq!(kept_in(&place.location), "a b");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn closing_a_store_leaves_the_applications_own_connection_its_locks() {
    let place = Place::sqlite();
    let (store, db) = (place.open(), place.db());
    db.execute_batch("CREATE TABLE mine (n)").unwrap();
    store.close().ok();
    visit("plain SQLite", &place);
    assert!(Path::new(&format!("{}-wal", place.location)).exists());
}

#[test]
fn a_copy_of_the_file_of_a_quiet_store_is_whole() {
    let (place, copy) = (Place::sqlite(), Place::sqlite());
    let topic = place.topic(1);
    send(&topic, "a b c");
    // Neither a handler under way nor a waiting pull keeps it from being quiet.
    let group = topic.group("g").ok();
    let (_held, _waiting) = (next(&group), group.pull(1, PATIENCE));
    eventually(|| {
        fs::copy(&place.location, &copy.location).unwrap();
        // One that is taken during the merge may be refused.
        let Ok(store) = Store::open(&copy.location).wait() else { return false };
        let is_whole = kept(&store.topic("topic").ok()) == "a b c";
        store.close().ok();
        is_whole
    });
}

#[test]
fn a_backup_of_a_busy_store_has_all_that_came_before_it() {
    let place = Place::sqlite();
    for store in [place.open(), Store::in_memory().ok()] {
        let (copy, is_done) = (Place::sqlite(), AtomicBool::new(false));
        let (topic, other) = (store.topic("topic").ok(), store.topic("other").ok());
        store.sql(|db| Ok(db.execute_batch("CREATE TABLE mine AS SELECT 7 AS n")?)).ok();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    send(&other, "x y z");
                }
            });
            (0..2000).for_each(|_| drop(topic.send(Message::new("a"))));
            let backed_up = store.backup(&copy.location).wait();
            is_done.store(true, Ordering::Relaxed);
            backed_up.unwrap();
        });
        assert_eq!(copy.files().len(), 1);
        assert_eq!(store.backup(&copy.location).refused(), ErrorKind::Invalid);
        assert_eq!(kept_in(&copy.location).split(' ').count(), 2000);
        assert_eq!(copy.db().query_row("SELECT n FROM mine", [], |row| row.get(0)), Ok(7));
    }
}

#[test]
fn the_recovery_that_the_error_advises_works() {
    let (place, copy) = (Place::sqlite(), Place::sqlite());
    let store = place.open();
    let topic = store.topic("topic").ok();
    send(&topic, "a b c");
    let group = topic.group_with("g", no_back_off().lease(SHORT_LEASE)).ok();
    next(&group).ack().ok();
    let _in_flight = next(&group);
    store.backup(&copy.location).ok();
    store.close().ok();
    let mut bytes = fs::read(&place.location).unwrap();
    bytes[4096..8192].fill(0xaa);
    fs::write(&place.location, bytes).unwrap();

    let error = Store::open(&place.location).wait().unwrap_err().to_string();
    assert!(
        error.contains("aside, and put a copy made by `Store::backup` in its place"),
        "{error}"
    );
    place.files().iter().for_each(|file| fs::rename(file, file.with_extension("bad")).unwrap());
    fs::copy(&copy.location, &place.location).unwrap();
    assert_eq!(drain(&place.topic(1).group("g").ok()), "b c");
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_file_is_refused_and_works_again_once_it_is_writable() {
    use std::os::unix::fs::PermissionsExt;

    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    // Modes do not bind root. This holds for this thread, and for those that it starts.
    let mut powers = capabilities(None).unwrap();
    powers.effective = CapabilitySet::empty();
    set_capabilities(None, powers).unwrap();

    let place = Place::sqlite();
    let set_mode = |mode| fs::set_permissions(&place.location, PermissionsExt::from_mode(mode));
    let store = place.open();
    send(&store.topic("topic").ok(), "a");
    store.close().ok();
    set_mode(0o400).unwrap();
    assert_eq!(Store::open(&place.location).refused(), ErrorKind::Denied);
    assert_eq!(place.files().len(), 1);

    // Another program reads it meanwhile, and leaves read-only side files.
    place.db().execute_batch("SELECT count(*) FROM ml_topics").unwrap();
    assert_eq!(place.files().len(), 3);
    set_mode(0o600).unwrap();
    assert_eq!(drain(&place.topic(1).group("g").ok()), "a");
}

#[test]
#[ignore = "not a test, but the body of a child process"]
fn on_a_small_disk() {
    let (role, location) = started();
    let store = Store::open(location).ok();
    let options = TopicOptions::new().queues(4).retention(Retention::Acknowledged(NOW));
    let topic = store.topic_with("topic", options).ok();
    let message = || Message::new([b'x'; 700]);
    if role != "drain" {
        let mut sends = Vec::new();
        while sends.iter().all(Result::is_ok) {
            sends.extend([(); 50].map(|()| topic.send(message())).map(Pending::wait));
        }
        let refusal = sends.iter().find_map(|send| send.as_ref().err()).unwrap();
        println!(">{:?} after {}", refusal.kind(), sends.iter().flatten().count());
    }
    if role != "fill" {
        // A producer that keeps trying must not keep the consumer from making room.
        let (group, other) = (topic.group("g").ok(), store.topic("other").ok());
        let mut count = 0;
        while group.backlog().ok() > 0 {
            drop(other.send(message()));
            let deliveries = group.pull(4, NOW).ok();
            drop(other.send(message()));
            count += deliveries.len();
            let acks: Vec<_> = deliveries.into_iter().map(Delivery::ack).collect();
            acks.into_iter().for_each(Pending::ok);
        }
        topic.trim().ok();
        other.purge().ok();
        topic.send(message()).ok();
        println!(">drained {count}");
    }
}

/// A limit on the size of files stands in for the disk, as it needs no privilege.
#[test]
#[cfg(unix)]
fn a_store_that_has_filled_its_disk_loses_nothing_and_can_be_drained() {
    for roles in [&["fill, then drain"][..], &["fill", "drain"]] {
        let place = Place::sqlite();
        let run = |role: &&str| {
            let mut limited = std::process::Command::new("sh");
            limited.args(["-c", r#"trap "" XFSZ; ulimit -f 2000; exec "$@""#, "sh"]);
            limited.arg(std::env::current_exe().unwrap());
            let child = Process::start_with(limited, "accidents::on_a_small_disk", role, &place);
            child.reports.iter().skip(1).collect::<Vec<_>>()
        };
        let reports: Vec<_> = roles.iter().flat_map(run).collect();
        let confirmed = reports[0].strip_prefix("StorageFull after ").unwrap();
        assert!(confirmed.parse::<u32>().unwrap() > 500);
        assert_eq!(reports[1..], [format!("drained {confirmed}")]);
    }
}
