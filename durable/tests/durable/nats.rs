//! What is particular to NATS: refusals, credentials, TLS, quotas and clusters.

use std::collections::HashSet;
use std::fmt::Write;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, stream::Config};

use crate::logs::Log;
use crate::nats_server::NatsServer;
use crate::support::*;

#[test]
fn what_the_engine_cannot_guarantee_is_refused() {
    let place = Place::nats();
    let topic = place.topic(1);
    assert_eq!(topic.send(Message::new("a").urgent()).refused(), ErrorKind::Unsupported);
    assert_eq!(place.open().sql(|_| Ok(())).refused(), ErrorKind::Unsupported);
    for message in [Message::new("a").delay(PATIENCE), Message::new("a").time_to_live(PATIENCE)] {
        assert_eq!(topic.send(message).refused(), ErrorKind::Unsupported);
    }
    for order in [Order::PerKey, Order::Unordered] {
        let group = topic.group_with("g", GroupOptions::new().order(order));
        assert_eq!(group.refused(), ErrorKind::Unsupported);
    }
    assert_eq!(place.open().backup("copy").refused(), ErrorKind::Unsupported);
    let db = rusqlite::Connection::open_in_memory().unwrap();
    assert_eq!(topic.send_in(&db, Message::new("a")).unwrap_err().kind(), ErrorKind::Unsupported);
    send(&topic, "b");
    let group = topic.group_with("g", no_back_off()).ok();
    let mut delivery = next(&group);
    delivery.write_with_ack(|_| Ok(()));
    assert_eq!(delivery.ack().refused(), ErrorKind::Unsupported);
    assert_eq!(drain(&group), "b");
}

#[test]
fn a_foreign_or_newer_stream_is_refused_and_untouched() {
    let place = Place::nats();
    for (name, description, kind) in [
        ("foreign", "somebody else's", ErrorKind::Foreign),
        ("newer", "message-loop format=3", ErrorKind::NewerFormat),
    ] {
        let config = Config {
            name: format!("ml-{name}"),
            description: Some(description.into()),
            ..Config::default()
        };
        let stored = async |js: jetstream::Context| {
            js.get_or_create_stream(&config).await.unwrap().cached_info().config.clone()
        };
        let before = directly(&place.location, stored);
        assert_eq!(place.open().topic_with(name, TopicOptions::new()).refused(), kind);
        assert_eq!(directly(&place.location, stored), before);
    }
}

#[test]
fn a_format_1_stream_is_still_read() {
    let place = Place::nats();
    directly(&place.location, async |js| {
        let config = Config {
            name: "ml-_4frders".into(),
            subjects: vec!["ml._4frders.*".into()],
            description: Some("message-loop format=1 queues=4 access=read-write keep-ms=9".into()),
            ..Config::default()
        };
        js.create_stream(config).await.unwrap();
        let message = jetstream::message::PublishMessage::build().payload("body".into());
        let message = message.header("Ml-Key", "k%201").header("Ml-Label", "l").message_id("i");
        js.send_publish("ml._4frders.2", message).await.unwrap().await.unwrap();
    });
    let delivery = next(&place.open().topic("Orders").ok().group("g").ok());
    assert_eq!(delivery.message, Message::new("body").key("k 1").label("l").id("i"));
    assert_eq!(delivery.queue, 2);
}

#[test]
fn retention_waits_for_a_group_that_is_half_made() {
    let place = Place::nats();
    let options = TopicOptions::new().queues(2).retention(Retention::Acknowledged(NOW));
    let topic = place.open().topic_with("topic", options).ok();
    topic.group("g").ok();
    directly(&place.location, async |js| {
        js.delete_consumer_from_stream("ml-g-1", "ml-topic").await.unwrap()
    });
    let keys = (0..).map(|key| Message::new("a").key(format!("{key}")));
    let scratch = Store::in_memory().ok().topic_with("scratch", options).ok();
    send_all(&scratch, keys.take(9));
    let in_second_queue = scratch.read(0, 9).ok().into_iter().find(|record| record.queue == 1);
    send_all(&topic, [in_second_queue.unwrap().message]);
    topic.trim().ok();
    assert_eq!(drain(&topic.group("g").ok()), "a");
}

#[test]
fn credentials_pass_through_and_reach_no_log() {
    let Some(log) = Log::capture() else { return };
    let mut said = String::new();
    for (authorization, right) in
        [("user: me, password: 'hunter2/@'", "me:hunter2%2F%40"), ("token: hunter2", "hunter2")]
    {
        let server = NatsServer::start(&format!("authorization {{ {authorization} }}"));
        let open =
            |credentials| Store::open(server.url.replace("://", &format!("://{credentials}@")));
        let store = open(right).ok();
        send(&store.topic("topic").ok(), "a");
        write!(said, "{store:?}").unwrap();
        for wrong in ["me:hunter2x", "hunter2x", "me:hunter2/@", "me:hunter2,x"] {
            write!(said, "{:?}", open(wrong).wait().unwrap_err()).unwrap();
        }
    }
    said += &log.text();
    assert!(said.contains("authorization violation") && said.contains("connected successfully"));
    assert!(!said.contains("hunter2"));
}

#[test]
fn tls_passes_through_and_is_never_dropped() {
    let files = tempfile::TempDir::new().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                   -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(&files).output();
    assert!(made.unwrap().status.success());
    let (cert, key) = (files.path().join("cert"), files.path().join("key"));
    let server = NatsServer::start(&format!("tls {{ cert_file: {cert:?}, key_file: {key:?} }}"));

    assert!(server.url.starts_with("tls://"));
    assert_eq!(Store::open(&server.url).refused(), ErrorKind::Engine);
    let trusting = || async_nats::ConnectOptions::new().add_root_certificates(cert.clone());
    send(&Store::open_nats(&server.url, trusting()).ok().topic("topic").ok(), "a");

    let plain = NatsServer::start("");
    let url = plain.url.replace("nats://", "tls://");
    assert_eq!(Store::open_nats(&url, trusting()).refused(), ErrorKind::Engine);
}

#[test]
fn a_full_server_gives_an_error_and_loses_nothing() {
    let server = NatsServer::start("jetstream { max_file_store: 1MB }");
    let topic = Store::open(&server.url).ok().topic("topic").ok();
    let group = topic.group("g").ok();
    let sends: Vec<_> = (0..20).map(|_| topic.send(Message::new([b'x'; 100_000])).wait()).collect();
    let confirmed = sends.iter().flatten().count();
    assert!(confirmed > 0);
    assert_eq!(sends[19].as_ref().unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(drain(&group).split(' ').count(), confirmed);
}

#[test]
fn sends_fail_together_when_the_server_is_gone() {
    let place = Place::nats();
    let topic = place.topic(1);
    drop(place);
    // One timeout after another would take hours.
    let sends: Vec<_> = (0..20_000).map(|_| topic.send(Message::new("a"))).collect();
    sends.into_iter().for_each(|send| assert_eq!(send.refused(), ErrorKind::Engine));
}

fn cluster() -> Vec<NatsServer> {
    let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = free.map(|listener| listener.local_addr().unwrap());
    let routes = addresses.map(|address| format!("nats://{address}"));
    let node = |(n, address)| {
        NatsServer::start(&format!(
            "server_name: n{n}\ncluster {{ name: test, listen: '{address}', routes: {routes:?} }}"
        ))
    };
    addresses.into_iter().enumerate().map(node).collect()
}

#[test]
fn a_cluster_of_three_loses_no_confirmed_message_when_its_leader_is_killed() {
    let mut nodes = cluster();
    let urls: Vec<_> = nodes.iter().map(|node| node.url.clone()).collect();
    let store = Store::open(urls.join(",")).ok();
    let topic = patiently(|| store.topic_with("topic", TopicOptions::new().queues(2)));
    let group = patiently(|| topic.group_with("g", GroupOptions::new().lease(10 * SHORT_LEASE)));
    let stream = directly(&urls[0], async |js| js.get_stream("ml-topic").await.unwrap());
    let leader = stream.cached_info().cluster.clone().unwrap().leader.unwrap();

    let numbered = |n: u32| topic.send(Message::new(n.to_string()));
    let mut sends: Vec<_> = (0..1000).map(|n| (n, numbered(n))).collect();
    let mut confirmed = HashSet::new();
    for (n, send) in sends.drain(..200) {
        send.ok();
        confirmed.insert(n.to_string());
    }
    sends.extend((1000..1500).map(|n| (n, numbered(n))));
    drop(nodes.remove(leader[1..].parse().unwrap()));
    confirmed
        .extend(sends.into_iter().filter_map(|(n, send)| send.wait().ok().map(|_| n.to_string())));
    patiently(|| numbered(1500));
    confirmed.insert("1500".to_owned());

    while !confirmed.is_empty() {
        let deliveries = patiently(|| group.pull(2, PATIENCE));
        assert!(!deliveries.is_empty(), "lost: {confirmed:?}");
        for delivery in deliveries {
            confirmed.remove(&text(&delivery.message));
            drop(delivery.ack());
        }
    }
}

#[test]
fn a_pull_that_is_abandoned_just_before_the_close_strands_nothing() {
    let place = Place::nats();
    let options = GroupOptions::new().lease(10 * PATIENCE);
    let topic = place.topic(1);
    let survivor = || topic.group_with("g", options).ok();
    for round in 0..20 {
        send(&topic, "a");
        let store = place.open();
        let group = store.topic("topic").ok().group_with("g", options).ok();
        let pull = group.pull(1, PATIENCE);
        std::thread::sleep(Duration::from_micros(50 * round));
        drop(pull);
        store.close().ok();
        let delivery = survivor().pull(1, PATIENCE).ok().pop();
        delivery.expect("it is still leased to the closed store").ack().ok();
    }
}

#[test]
fn sends_fail_together_when_nobody_confirms_them() {
    let place = Place::nats();
    let topic = place.topic(1);
    directly(&place.location, async |js| {
        js.delete_stream("ml-topic").await.unwrap();
        // A listener that never answers, so that there is no "no responders" either.
        let _silent = js.client().subscribe("ml.topic.*").await.unwrap();
        // A round trip, after which the server knows of it.
        js.get_stream("ml-topic").await.unwrap_err();
        let started = Instant::now();
        let sends: Vec<_> = (0..100_000).map(|_| topic.send(Message::new("a"))).collect();
        for send in sends {
            assert_eq!(send.await.unwrap_err().kind(), ErrorKind::Engine);
        }
        // One timeout for each 5,000 would take two minutes.
        assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());
    });
}

#[test]
fn a_message_past_the_maximum_age_is_not_delivered() {
    let (place, age) = (Place::nats(), Duration::from_millis(100));
    let options = TopicOptions::new().retention(Retention::MaxAge(age));
    let topic = place.open().topic_with("topic", options).ok();
    let group = topic.group("g").ok();
    send(&topic, "stale");
    // The server's clock cannot be stepped.
    std::thread::sleep(5 * age);
    assert_eq!(texts(&group.pull(1, NOW).ok()), "");
}
