//! The client. It keeps one request in flight on each connection.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use message_loop_benches::Sample;
use message_loop_io::mio::{self, Events, Poll, Token};
use socket2::SockRef;

/// Serves non-blocking connections until all have closed.
pub type Server = fn(Vec<TcpStream>);
/// Called on the server's thread. What it gives is read on the client's.
pub type Meter = fn() -> Box<dyn FnMut() -> f64 + Send>;

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub request: &'static [u8],
    pub response_len: usize,
}

impl Load {
    /// What `meter` shows for each request, once every connection is warm.
    pub fn measure(self, server: Server, meter: Meter) -> Sample {
        let (client_ends, server_ends) = connect(self.connections);
        let (give_meter, get_meter) = mpsc::channel();
        let server = thread::spawn(move || {
            message_loop_benches::pin_to_core(0);
            give_meter.send(meter()).unwrap();
            server(server_ends);
        });
        let client = thread::spawn(move || {
            message_loop_benches::pin_to_core(1);
            let (mut client, mut read) =
                (Client::new(self, client_ends), get_meter.recv().unwrap());
            // A thread's CPU time is brought up to date when it falls asleep.
            let mut read_at_rest = || (thread::sleep(Duration::from_millis(2)), read()).1;
            let each = if self.connections == 1 { 4_000 } else { 30_000 / self.connections };
            client.ask_each(2);
            let before = read_at_rest();
            client.ask_each(each);
            (read_at_rest() - before) / (each * self.connections) as f64
        });
        let cost = client.join().unwrap();
        server.join().unwrap();
        cost.into()
    }
}

fn connect(connections: usize) -> (Vec<TcpStream>, Vec<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = |_| {
        let client = TcpStream::connect(listener.local_addr().unwrap());
        let client = client.expect("5,000 connections need `ulimit -Hn` above 10,000");
        let server = listener.accept().unwrap().0;
        // Closing with a reset leaves no port in TIME_WAIT.
        SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        for end in [&client, &server] {
            end.set_nodelay(true).and(end.set_nonblocking(true)).unwrap();
        }
        (client, server)
    };
    (0..connections).map(pair).unzip()
}

struct Client {
    load: Load,
    poll: Poll,
    streams: Vec<mio::net::TcpStream>,
}

impl Client {
    fn new(load: Load, streams: Vec<TcpStream>) -> Self {
        let (poll, streams) = crate::servers::register(streams);
        Self { load, poll, streams }
    }

    fn ask_each(&mut self, requests: usize) {
        let Load { connections, request, response_len } = self.load;
        self.streams.iter().for_each(|mut stream| stream.write_all(request).unwrap());
        let (mut left, mut busy) = (vec![requests; connections], connections);
        let (mut events, mut buffer) = (Events::with_capacity(1024), [0; 1024]);
        while busy > 0 {
            self.poll.poll(&mut events, Some(Duration::from_secs(30))).unwrap();
            assert!(!events.is_empty(), "the server has stalled");
            for Token(index) in events.iter().map(|event| event.token()) {
                // Each response is one small write, so it arrives whole.
                let stream = &mut self.streams[index];
                assert_eq!(stream.read(&mut buffer).unwrap(), response_len);
                left[index] -= 1;
                if left[index] == 0 { busy -= 1 } else { stream.write_all(request).unwrap() }
            }
        }
    }
}
