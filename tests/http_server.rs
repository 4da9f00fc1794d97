//! The `http_server` example, as a process of its own on the loopback interface.

#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "../examples/http_server.rs"]
mod example;

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rlimit::Resource;

const PATIENCE: Duration = Duration::from_secs(60);
const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";

#[test]
#[ignore = "not a test: the others run it as their server"]
fn server() {
    // `--include-ignored` must not start a server that nobody stops.
    if let Ok(limit) = env::var("SERVER_DESCRIPTORS") {
        let limit = limit.parse().unwrap();
        Resource::NOFILE.set(limit, limit).unwrap();
        example::serve("127.0.0.1:0").unwrap();
    }
}

struct Server {
    process: Child,
    address: SocketAddr,
    _output: Lines<BufReader<ChildStdout>>,
    errors: Lines<BufReader<ChildStderr>>,
}

impl Server {
    fn start(descriptors: u64) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["server", "--exact", "--ignored", "--nocapture"])
            .env("SERVER_DESCRIPTORS", descriptors.to_string())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let errors = BufReader::new(process.stderr.take().unwrap()).lines();
        let address =
            output.find_map(|line| line.ok()?.split_once("listening on ")?.1.parse().ok());
        Self { process, address: address.expect("it did not start"), _output: output, errors }
    }

    fn send(&self, request: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(self.address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(request).unwrap();
        client
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Its user and system time, in hundredths of a second.
    fn cpu_ticks(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and(self.process.wait());
    }
}

fn response(client: &TcpStream) -> (u16, Vec<u8>) {
    let mut reader = BufReader::new(client);
    let head: Vec<_> =
        (&mut reader).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let len = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    (head[0][9..12].parse().unwrap(), body)
}

fn post(headers: &str) -> Vec<u8> {
    format!("POST /echo HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n").into()
}

#[test]
fn it_answers_echoes_and_refuses() {
    let server = Server::start(256);
    assert_eq!(response(&server.send(GET)).0, 200);
    for body in [vec![], (0..=255).collect::<Vec<u8>>().repeat(40_000)] {
        let request = [post(&format!("Content-Length: {}", body.len())), body.clone()].concat();
        assert!(response(&server.send(&request)) == (200, body));
    }
    let chunked = [post("Transfer-Encoding: chunked"), b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n".into()];
    assert_eq!(response(&server.send(&chunked.concat())), (200, b"abc".into()));
    assert_eq!(response(&server.send(&post("Content-Length: 1000000000"))).0, 413);
    assert_eq!(response(&server.send(b"GET /other HTTP/1.1\r\n\r\n")).0, 404);
    assert_eq!(response(&server.send(b"nonsense\r\n\r\n")).0, 400);
}

#[test]
fn it_serves_five_thousand_open_connections() {
    assert!(rlimit::increase_nofile_limit(6_000).unwrap() >= 6_000, "raise `ulimit -Hn` to 6000");
    let server = Server::start(6_000);
    let connect = |_| {
        let client = server.send(GET);
        assert_eq!(response(&client).0, 200);
        client
    };
    let clients: Vec<_> = (0..5_000).map(connect).collect();
    clients.iter().for_each(|mut client| client.write_all(GET).unwrap());
    assert!(clients.iter().all(|client| response(client).0 == 200));
}

#[test]
fn out_of_descriptors_it_complains_rests_and_recovers() {
    let (mut server, start) = (Server::start(32), Instant::now());
    let mut clients: Vec<_> = (0..60).map(|_| server.send(GET)).collect();
    assert!(server.errors.next().unwrap().unwrap().contains("Too many open files"));
    assert_eq!(response(&clients[0]).0, 200);
    let ticks = server.cpu_ticks();
    assert_eq!((&mut server.errors).take(10).count(), 10);
    assert!(start.elapsed() >= Duration::from_millis(450), "it tries again with no pause");
    assert!(server.cpu_ticks() - ticks < 20);
    let last = clients.pop().unwrap();
    drop(clients);
    assert_eq!(response(&last).0, 200);
}

#[test]
fn on_a_signal_it_finishes_its_requests_and_exits_with_zero() {
    for signal in ["TERM", "INT"] {
        let mut server = Server::start(256);
        let mut idle = server.send(GET);
        let mut busy = server.send(&post("Content-Length: 4\r\nExpect: 100-continue"));
        assert_eq!((response(&idle).0, response(&busy).0), (200, 100));
        server.signal(signal);
        assert_eq!(idle.read(&mut [0]).unwrap(), 0);
        thread::sleep(Duration::from_millis(20));
        assert!(server.process.try_wait().unwrap().is_none());
        busy.write_all(b"late").unwrap();
        assert_eq!(response(&busy), (200, b"late".into()));
        assert_eq!(server.process.wait().unwrap().code(), Some(0));
    }
}
