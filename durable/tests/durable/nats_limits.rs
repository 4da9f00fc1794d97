//! NATS as operators set it up: limits, their own settings, and leaf nodes.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::nats_server::NatsServer;
use crate::process::{Process, started};
use crate::support::*;

/// Changes the settings of the topic's stream as an operator would, and returns them all.
fn operate(url: &str, changes: Value) -> Value {
    directly(url, async |js| {
        let mut info: Value = js.request("STREAM.INFO.ml-topic", &json!({})).await.unwrap();
        for (name, value) in changes.as_object().unwrap() {
            info["config"][name] = value.clone();
        }
        let mut info: Value = js.request("STREAM.UPDATE.ml-topic", &info["config"]).await.unwrap();
        assert_eq!(info["error"], Value::Null);
        info["config"].take()
    })
}

#[test]
fn a_group_that_the_server_has_too_few_consumers_for_leaves_nothing_behind() {
    let server = NatsServer::start(
        "accounts { A { jetstream { max_consumers: 100 }, users [{ user: a, password: a }] } }
         no_auth_user: a",
    );
    let store = Store::open(&server.url).ok();
    let options = TopicOptions::new().queues(70).retention(Retention::Acknowledged(NOW));
    let topic = store.topic_with("topic", options).ok();
    let group = topic.group("fits").ok();
    let error = topic.group("too many").wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("max_consumers"));
    assert_eq!(store.status().ok()[0].groups.len(), 1);
    send(&topic, "a");
    assert_eq!(drain(&group), "a");
    topic.trim().ok();
    assert_eq!(kept(&topic), "");
}

#[test]
fn a_group_that_is_half_made_is_listed_and_can_be_deleted() {
    let place = Place::nats();
    let topic = place.topic(3);
    topic.group("g").ok();
    directly(&place.location, async |js| {
        js.delete_consumer_from_stream("ml-g-0", "ml-topic").await.unwrap()
    });
    assert_eq!(place.open().status().ok()[0].groups[0].name, "g");
    topic.delete_group("g").ok();
    assert_eq!(place.open().status().ok()[0].groups, []);
}

#[test]
fn a_lost_consumer_does_not_start_where_another_queue_has_come_to() {
    let place = Place::nats();
    let topic = place.topic(2);
    directly(&place.location, async |js| {
        js.publish("ml.topic.1", "unseen".into()).await.unwrap().await.unwrap();
        js.publish("ml.topic.0", "done".into()).await.unwrap().await.unwrap();
    });
    assert_eq!(drain(&topic.group("g").ok()).split(' ').count(), 2);
    // As if the second queue had never been served, and both consumers were then lost.
    directly(&place.location, async |js| {
        let marks = js.get_stream("ml-progress-topic").await.unwrap();
        marks.purge().filter("ml-progress.topic.g.1").await.unwrap();
        for consumer in ["ml-g-0", "ml-g-1"] {
            js.delete_consumer_from_stream(consumer, "ml-topic").await.unwrap();
        }
    });
    assert_eq!(drain(&topic.group("g").ok()), "unseen");
}

#[test]
fn a_default_topic_can_be_made_on_a_leaf_node() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _hub = NatsServer::start(&format!(
        "jetstream {{ domain: hub }}\nleafnodes {{ listen: '{address}' }}"
    ));
    let leaf = Place::on(NatsServer::start(&format!(
        "server_name: leaf\njetstream {{ domain: leaf }}
         leafnodes {{ remotes [{{ url: 'nats://{address}' }}] }}"
    )));
    assert!(directly(&leaf.location, async |js| js.client().server_info().cluster.is_some()));
    let topic = leaf.topic(1);
    send(&topic, "a");
    assert_eq!(drain(&topic.group("g").ok()), "a");
}

#[test]
fn an_operators_limit_refuses_sends_and_drops_none() {
    let place = Place::nats();
    let topic = place.topic(1);
    operate(&place.location, json!({ "max_msgs": 2 }));
    send(&topic, "a b");
    assert_eq!(topic.send(Message::new("c")).refused(), ErrorKind::StorageFull);

    for lossy in
        [json!({ "discard": "old" }), json!({ "discard": "new", "max_msgs_per_subject": 2 })]
    {
        operate(&place.location, lossy);
        assert_eq!(place.topic(1).send(Message::new("c")).refused(), ErrorKind::Unsupported);
    }
    assert_eq!(drain(&topic.group("g").ok()), "a b");
}

#[test]
fn a_format_1_stream_with_a_limit_stops_dropping_once_it_is_opened() {
    let place = Place::nats();
    send(&place.topic(1), "a");
    let description = "message-loop format=1 queues=1 access=read-write keep-ms=86400000";
    operate(
        &place.location,
        json!({ "description": description, "discard": "old", "max_msgs": 1 }),
    );
    let topic = place.open().topic("topic").ok();
    assert_eq!(topic.send(Message::new("b")).refused(), ErrorKind::StorageFull);
}

#[test]
fn the_operators_settings_outlast_ours() {
    let place = Place::nats();
    let topic = place.topic(1);
    let theirs = json!({
        "max_msg_size": 100, "max_bytes": 1_000_000, "max_consumers": -1, "allow_direct": true,
        "placement": { "cluster": "", "tags": ["ssd"] },
    });
    let before = operate(&place.location, theirs);
    assert_eq!(before["placement"]["tags"][0], "ssd");
    topic.set_access(Access::Closed).ok();
    place.topic(1).set_access(Access::ReadWrite).ok();
    assert_eq!(operate(&place.location, json!({})), before);
    assert_eq!(topic.send(Message::new([0; 101])).refused(), ErrorKind::TooLarge);
    topic.send(Message::new([0; 100])).ok();
}

#[test]
fn a_message_near_the_servers_largest_becomes_a_dead_letter() {
    let place = Place::on(NatsServer::start("max_payload: 2048"));
    let topic = place.topic(1);
    // Earlier versions sent anything that the server took.
    let body: Vec<u8> = (0..2048).map(|n| n as u8).collect();
    directly(&place.location, async |js| {
        js.publish("ml.topic.0", body.clone().into()).await.unwrap().await.unwrap()
    });
    let keyed = |size| Message::new(&body[..size]).key("k").id("i");
    let size = (0..2048).rev().find(|&size| topic.send(keyed(size)).wait().is_ok()).unwrap();

    let group = topic.group(&"É".repeat(32)).ok();
    (0..2).for_each(|_| next(&group).dead_letter("%".repeat(1024)).ok());
    let [old, new] = &group.dead_letters(0, 9).ok()[..] else { panic!() };
    assert!(old.message.body == body && new.message == keyed(size));
    assert!(old.reason.starts_with("%%%"));
    group.replay_dead_letter(new.number).ok();
    assert!(next(&group).message == keyed(size));
    group.discard_dead_letter(old.number).ok();
    let left = directly(&place.location, async |js| js.get_stream("ml-dead-topic").await.unwrap());
    assert_eq!(left.cached_info().state.messages, 0);
}

#[test]
fn a_full_server_is_drained_in_order_and_repeats_nothing_once_it_has_room() {
    let place = Place::on(NatsServer::start("jetstream { max_file_store: 1MB }"));
    let topic = place.topic(1);
    let group = topic.group_with("g", no_back_off()).ok();
    let once = topic.group_with("once", GroupOptions::new().at_most_once()).ok();
    let count =
        (0..).take_while(|_| topic.send(Message::new([b'x'; 100_000])).wait().is_ok()).count();
    assert_eq!(once.pull(1, PATIENCE).refused(), ErrorKind::StorageFull);
    once.delete().ok();
    next(&group).fail("no").ok();
    for offset in 1..count as u64 {
        let delivery = next(&group);
        assert_eq!((delivery.offset, delivery.attempt()), (offset, 1 + u32::from(offset == 1)));
        delivery.ack().ok();
    }
    let options = TopicOptions::new().retention(Retention::Acknowledged(NOW));
    let topic = place.open().topic_with("topic", options).ok();
    topic.trim().ok();
    send(&topic, "more");
    assert_eq!(drain(&topic.group("g").ok()), "x".repeat(100_000) + " more");
}

#[test]
#[ignore = "not a test, but the body of a child process"]
fn idle_member() {
    let store = Store::open_nats(&started().1, async_nats::ConnectOptions::new().name("idle")).ok();
    next(&store.topic("topic").ok().group("g").ok()).ack().ok();
}

#[test]
#[cfg(unix)]
fn a_waiting_member_that_is_stopped_is_not_sent_what_producers_send() {
    let monitor = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let place = Place::on(NatsServer::start(&format!("http: '{monitor}'")));
    let topic = place.topic(1);
    let connection = || {
        let mut http = TcpStream::connect(monitor).unwrap();
        http.write_all(b"GET /connz?subs=1 HTTP/1.0\r\n\r\n").unwrap();
        let answer = io::read_to_string(http).unwrap();
        let all: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
        let idle = all["connections"].as_array().unwrap().iter().find(|one| one["name"] == "idle");
        idle.cloned().unwrap_or_default()
    };
    let member = Process::start("nats_limits::idle_member", "", &place);
    eventually(|| connection()["subscriptions_list"].to_string().contains("ml.topic.*"));
    member.stop();
    let before = connection()["out_msgs"].as_u64().unwrap();
    send_all(&topic, (0..1000).map(|_| Message::new("a")));
    let copies = connection()["out_msgs"].as_u64().unwrap() - before;
    assert!(copies < 20, "{copies}");
}

/// The URL of a relay for one client. While `is_failing`, no request to make a consumer arrives.
fn relay(place: &Place, is_failing: Arc<AtomicBool>) -> String {
    let mut server = TcpStream::connect(place.location.strip_prefix("nats://").unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        for mut line in BufReader::new(client).split(b'\n').map_while(Result::ok) {
            if is_failing.load(Ordering::SeqCst) && line.starts_with(b"PUB $JS.API.CONSUMER.CREATE")
            {
                line["PUB ".len()] = b'x';
            }
            line.push(b'\n');
            let _ = server.write_all(&line);
        }
    });
    url
}

#[test]
fn a_member_makes_the_consumer_that_its_failed_purge_left_missing() {
    let (place, is_failing) = (Place::nats(), Arc::new(AtomicBool::new(false)));
    let topic = Store::open(relay(&place, is_failing.clone())).ok().topic("topic").ok();
    let group = topic.group("g").ok();
    send(&topic, "purged");
    is_failing.store(true, Ordering::SeqCst);
    assert_eq!(group.purge().refused(), ErrorKind::Engine);
    is_failing.store(false, Ordering::SeqCst);
    send(&topic, "later");
    assert_eq!(drain(&group), "later");
}
