//! A slow server on 127.0.0.1. It stops half-way through `/stalling`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

static CHUNK: [u8; 20_000] = [b'x'; _];
const CHUNKS: usize = 50;

pub fn spawn() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || serve(&client));
        }
    });
    Ok(address)
}

fn serve(mut client: &TcpStream) -> io::Result<()> {
    let mut request = BufReader::new(client).lines();
    let stalls = request.next().transpose()?.is_some_and(|line| line.contains("/stalling"));
    write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", CHUNKS * CHUNK.len())?;
    for _ in 0..if stalls { CHUNKS / 2 } else { CHUNKS } {
        client.write_all(&CHUNK)?;
        thread::sleep(Duration::from_millis(20));
    }
    // Wait for the client to hang up.
    request.try_for_each(|line| line.map(drop))
}
