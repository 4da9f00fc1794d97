//! Just enough of an HTTP client. For a real one, see `examples/clients`.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::io::BufReader;
use futures_lite::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use message_loop::timeout;
use message_loop_io::{Async, Reactor};

/// How long the server may stay silent.
const PATIENCE: Duration = Duration::from_secs(2);

/// Fetches `path`, and tells `progress` how many bytes have come, of how many.
pub async fn get(
    server: SocketAddr,
    path: &str,
    progress: impl Fn(usize, usize),
) -> Result<Vec<u8>, Box<dyn Error>> {
    let request = async {
        let mut stream = BufReader::new(Async::connect(&*Reactor::current()?, server).await?);
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut head = String::new();
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        std::io::Result::Ok((stream, head))
    };
    let (mut stream, head) = timeout(PATIENCE, request).await??;
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    let length: usize = length.ok_or("the server sent no file")?.parse()?;

    let (mut body, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    while body.len() < length {
        match timeout(PATIENCE, stream.read(&mut chunk)).await?? {
            0 => return Err("the server hung up".into()),
            count => body.extend_from_slice(&chunk[..count]),
        }
        progress(body.len(), length);
    }
    Ok(body)
}
