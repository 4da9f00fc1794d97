//! A single NATS server that is killed, or loses its last writes in a power cut.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::nats_server::NatsServer;
use crate::support::*;

const KEYS: u32 = 8;
const MESSAGES: u32 = 1600;

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}

/// One run of a handler: the message's number, and whether its acknowledgement was confirmed.
type Run = (u32, bool);

/// Kills the server three times while two members consume. Returns each key's runs.
fn consume_through_kills(options: GroupOptions) -> HashMap<u32, Vec<Run>> {
    let mut server = NatsServer::start("");
    let open =
        || Store::open(&server.url).ok().topic_with("topic", TopicOptions::new().queues(4)).ok();
    let numbered = |n| Message::new(format!("{n}")).key(format!("{}", n % KEYS));
    send_all(&open(), (0..MESSAGES).map(numbered));
    let members = [(); 2].map(|()| open().group_with("g", options).ok());
    let (runs, is_done) = (Mutex::new(Vec::<Run>::new()), AtomicBool::new(false));
    let work = |group: &Group| {
        while !is_done.load(Relaxed) {
            for delivery in group.pull(1, Duration::from_millis(50)).wait().unwrap_or_default() {
                let mut locked = runs.lock().unwrap();
                let index = locked.len();
                locked.push((text(&delivery.message).parse().unwrap(), false));
                drop(locked);
                let is_confirmed = delivery.ack().wait().is_ok();
                runs.lock().unwrap()[index].1 = is_confirmed;
            }
        }
    };
    std::thread::scope(|scope| {
        members.iter().for_each(|group| drop(scope.spawn(|| work(group))));
        let driver = scope.spawn(|| {
            for kill in 1..=3 {
                eventually(|| runs.lock().unwrap().len() >= kill * MESSAGES as usize / 5);
                server.crash(drop);
            }
            eventually(|| members[0].backlog().wait().is_ok_and(|backlog| backlog == 0));
        });
        let finished = driver.join();
        is_done.store(true, Relaxed);
        finished.unwrap();
    });
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for run in runs.into_inner().unwrap() {
        by_key.entry(run.0 % KEYS).or_default().push(run);
    }
    by_key
}

#[test]
fn a_killed_server_loses_nothing_keeps_the_order_and_repeats_nothing_acknowledged() {
    let by_key = consume_through_kills(no_back_off().lease(Duration::from_secs(1)));
    for key in 0..KEYS {
        let runs = &by_key[&key];
        assert_eq!((runs[0].0, runs[runs.len() - 1].0), (key, MESSAGES - KEYS + key));
        for pair in runs.windows(2) {
            let [(before, was_acknowledged), (after, _)] = [pair[0], pair[1]];
            assert!(after == before + KEYS || after == before && !was_acknowledged, "{pair:?}");
        }
    }
}

#[test]
fn a_killed_server_repeats_nothing_under_at_most_once() {
    let by_key = consume_through_kills(no_back_off().lease(Duration::from_secs(1)).at_most_once());
    let mut numbers: Vec<_> = by_key.into_values().flatten().map(|(number, _)| number).collect();
    let runs = numbers.len();
    numbers.sort();
    numbers.dedup();
    assert_eq!(numbers.len(), runs);
    // Each kill may cost each member the one message that it was taking.
    assert!(runs >= MESSAGES as usize - 6, "{runs}");
}

#[test]
fn a_live_member_keeps_a_message_whose_delivery_the_server_forgot() {
    let mut server = NatsServer::start("");
    let url = server.url.clone();
    let open = || Store::open(&url).ok().topic("topic").ok();
    send(&open(), "a b");
    let (holder, saved) = (open().group("g").ok(), tempfile::TempDir::new().unwrap());
    server.crash(|streams| copy_folder(&streams.join("ml-topic/obs"), saved.path()));
    patiently(|| holder.backlog());
    let held = next(&holder);
    server.crash(|streams| {
        fs::remove_dir_all(streams.join("ml-topic/obs")).unwrap();
        copy_folder(saved.path(), &streams.join("ml-topic/obs"));
    });
    assert_eq!(texts(&open().group("g").ok().pull(9, NOW).ok()), "");
    patiently(|| holder.backlog());
    held.ack().ok();
    assert_eq!(drain(&holder), "b");
}

#[test]
fn sends_after_a_power_cut_are_delivered_although_their_offsets_were_used_before() {
    let words =
        |word: &str, count| (0..count).map(|n| format!("{word}{n}")).collect::<Vec<_>>().join(" ");
    for streams_lost in [&["ml-topic"][..], &["ml-topic", "ml-progress-topic"]] {
        for (sent_afterwards, stays_open) in [(30, true), (30, false), (5, true), (5, false)] {
            let mut server = NatsServer::start("");
            let url = server.url.clone();
            let open = || Store::open(&url).ok().topic("topic").ok();
            let (topic, saved) = (open(), tempfile::TempDir::new().unwrap());
            let group = topic.group_with("g", GroupOptions::new().lease(5 * SHORT_LEASE)).ok();
            send(&topic, &words("synced", 10));
            drain(&group);
            server.crash(|streams| copy_folder(&streams, saved.path()));
            patiently(|| topic.access());
            send(&topic, &words("lost", 20));
            assert_eq!(drain(&group), words("lost", 20));
            // The server writes a consumer's state within a tenth of a second.
            std::thread::sleep(Duration::from_millis(250));
            server.crash(|streams| {
                for messages in streams_lost.iter().map(|stream| Path::new(stream).join("msgs")) {
                    fs::remove_dir_all(streams.join(&messages)).unwrap();
                    copy_folder(&saved.path().join(&messages), &streams.join(&messages));
                }
            });

            let topic = if stays_open { topic } else { open() };
            patiently(|| topic.access());
            send(&topic, &words("new", sent_afterwards));
            let group = if stays_open { group } else { topic.group("g").ok() };
            assert_eq!(drain(&group), words("new", sent_afterwards), "{streams_lost:?}");
        }
    }
}
