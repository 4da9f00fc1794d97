//! Senders and consumers in other processes, which are killed or run out of disk.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use crate::support::*;

const KILLS: usize = 200;
const QUEUES: u32 = 4;

fn join(store: &Store) -> Group {
    let options = no_back_off().lease(SHORT_LEASE).attempts(u32::MAX);
    store.topic("topic").ok().group_with("g", options).ok()
}

/// Reports a message and acknowledges it. On SQLite it also records it, exactly once.
fn consume(mut delivery: Delivery, location: &str, report: impl FnOnce(String)) -> Pending<()> {
    let body = text(&delivery.message);
    report(body.clone());
    if !location.contains("://") {
        delivery.write_with_ack(|db| {
            Ok(db.execute("INSERT INTO done VALUES (?)", [body]).map(drop)?)
        });
    }
    delivery.ack()
}

/// What the other tests here run in a process of its own. It reports in lines that start with ">".
#[test]
#[ignore = "not a test, but the body of a child process"]
fn child() {
    let (role, location) = (env::var("ROLE").unwrap(), env::var("STORE").unwrap());
    println!("\n>started");
    let store = Store::open(&location).ok();
    if role == "consumer" {
        let group = join(&store);
        loop {
            let deliveries = group.pull(3, PATIENCE).ok().into_iter();
            let acks = deliveries.map(|d| consume(d, &location, |body| println!(">got {body}")));
            // An acknowledgement may be refused: on a loaded machine the short lease can run out.
            acks.collect::<Vec<_>>().into_iter().for_each(|ack| drop(ack.wait()));
        }
    }
    let topic = store.topic("topic").ok();
    for burst in 0.. {
        let bodies = [0, 1, 2].map(|n| format!("{role}/{:06}", 3 * burst + n));
        let label = "padding ".repeat(100);
        let sends =
            bodies.clone().map(|body| topic.send(Message::new(body).key(&role).label(&label)));
        for (body, send) in bodies.into_iter().zip(sends) {
            match send.wait() {
                Ok(_) => println!(">confirmed {body}"),
                Err(error) => return println!(">refused {:?}", error.kind()),
            }
        }
        thread::sleep(Duration::from_millis(2));
    }
}

struct Process {
    child: Child,
    reports: mpsc::Receiver<String>,
}

impl Process {
    /// Starts `child` as the last arguments of `command`.
    fn start(mut command: Command, role: &str, place: &Place) -> Self {
        command.args(["--exact", "crashes::child", "--ignored", "--nocapture"]);
        command.env("ROLE", role).env("STORE", &place.location).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (report, reports) = mpsc::channel();
        let lines = lines.filter_map(|line| line.strip_prefix('>').map(str::to_owned));
        thread::spawn(move || lines.into_iter().try_for_each(|line| report.send(line)));
        Self { child, reports }
    }

    fn report(&self) -> String {
        self.reports.recv_timeout(PATIENCE).unwrap()
    }

    /// Sends SIGKILL, and returns the reports that were still unread.
    fn kill(mut self) -> Vec<String> {
        assert!(self.child.try_wait().unwrap().is_none(), "the child ended by itself");
        self.child.kill().unwrap();
        self.reports.iter().collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn bodies<'a>(reports: &'a [String], verb: &str) -> BTreeSet<&'a str> {
    reports.iter().filter_map(|report| report.strip_prefix(verb)).collect()
}

/// Kills a sender and a consumer, which run together, over and over. Returns every report.
fn kill_repeatedly(place: &Place) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(9);
    let options = TopicOptions::new().queues(QUEUES).retention(Retention::Acknowledged(NOW));
    place.open().topic_with("topic", options).ok();
    let mut reports = Vec::new();
    for round in 0..KILLS / 2 {
        let roles = [format!("sender{round}"), "consumer".to_owned()];
        let processes = roles
            .map(|role| Process::start(Command::new(env::current_exe().unwrap()), &role, place));
        // One round in five is cut short while the store opens, and the others in mid-work.
        let reports_awaited = if round % 5 == 4 { 1 } else { 2 };
        for process in &processes {
            reports.extend((0..reports_awaited).map(|_| process.report()));
        }
        for process in processes {
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            reports.extend(process.kill());
        }
    }
    let group = join(&place.open());
    while group.backlog().ok() > 0 {
        for delivery in group.pull(9, SHORT_LEASE).ok() {
            drop(consume(delivery, &place.location, |body| reports.push(format!("got {body}"))));
        }
    }
    let (confirmed, got) = (bodies(&reports, "confirmed "), bodies(&reports, "got "));
    println!("{} confirmed, {} received", confirmed.len(), got.len());
    assert!(confirmed.len() >= KILLS / 4);
    assert_eq!(confirmed.difference(&got).collect::<Vec<_>>(), [] as [&&str; 0], "lost");
    reports
}

#[test]
#[cfg(feature = "nats")]
fn two_hundred_kills_lose_nothing_on_nats() {
    kill_repeatedly(&Place::nats());
}

#[test]
fn two_hundred_kills_lose_nothing_and_repeat_no_write_on_sqlite() {
    let place = Place::sqlite();
    place.open().sql(|db| Ok(db.execute_batch("CREATE TABLE done (body TEXT)")?)).ok();
    let reports = kill_repeatedly(&place);
    let done: Vec<String> = place
        .open()
        .sql(|db| {
            let mut all = db.prepare("SELECT body FROM done ORDER BY rowid")?;
            Ok(all.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
        .ok();
    // Each sender's messages were written once each, in order, and with no gap.
    let mut counts = HashMap::new();
    for (sender, number) in done.iter().map(|body| body.split_once('/').unwrap()) {
        let count = counts.entry(sender).or_insert(0);
        assert_eq!(number.parse(), Ok(*count), "{sender}");
        *count += 1;
    }
    assert!(bodies(&reports, "confirmed ").is_subset(&bodies(&done, "")));
}

/// A limit on the size of files stands in for the disk, as it needs no privilege.
#[test]
#[cfg(unix)]
fn a_full_disk_gives_an_error_and_loses_nothing() {
    let place = Place::sqlite();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 2000; exec "$@""#, "sh"]);
    limited.arg(env::current_exe().unwrap());
    let reports: Vec<_> = Process::start(limited, "sender", &place).reports.iter().collect();
    assert_eq!(reports.last().unwrap(), "refused Engine");

    let (confirmed, topic) = (bodies(&reports, "confirmed "), place.topic(1));
    assert!(!confirmed.is_empty());
    assert!(confirmed.is_subset(&kept(&topic).split(' ').collect()));
    send(&topic, "room again");
}
