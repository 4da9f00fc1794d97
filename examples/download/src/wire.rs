//! The server and its client.
//!
//! A client sends the server's secret, so that other users of the machine cannot read the files,
//! and then file numbers. Each is answered with chunks, then with an end that holds any error.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use message_loop::TypedLocalRunner;
use message_loop_io::fs::File;
use message_loop_io::net::{TcpListener, TcpStream};
use message_loop_io::{Async, IoPump};

use crate::Result;

const CHUNK_SIZE: usize = 256 << 10;
const CHUNK: u8 = 0;
const END: u8 = 1;

pub type Secret = [u8; 16];

/// Serves `paths` until the loop ends.
pub fn serve(io: &TypedLocalRunner<IoPump>, paths: Rc<[PathBuf]>) -> Result<(SocketAddr, Secret)> {
    let mut secret = Secret::default();
    getrandom::fill(&mut secret).map_err(|error| error.to_string())?;
    let listener = Async::new(io.pump(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?)?;
    let (address, local) = (listener.get_ref().local_addr()?, io.clone());
    io.spawn_local(async move {
        // After an error the listener closes, which tells the clients that still wait.
        while let Ok((stream, _)) = listener.accept().await {
            drop(local.spawn_local(answer(stream, secret, Rc::clone(&paths))));
        }
    })?;
    Ok((address, secret))
}

async fn answer(stream: Async<TcpStream>, secret: Secret, paths: Rc<[PathBuf]>) -> io::Result<()> {
    stream.get_ref().set_nodelay(true)?;
    if read_array(&stream).await? != secret {
        return Ok(());
    }
    while let Some(path) = paths.get(usize::from_le_bytes(read_array(&stream).await?)) {
        let error = send_file(&stream, path).await.err().map(|error| error.to_string());
        send(&stream, END, error.unwrap_or_default().as_bytes()).await?;
    }
    Ok(())
}

async fn send_file(stream: &Async<TcpStream>, path: &Path) -> io::Result<()> {
    let file = File::open(path).await?;
    for offset in (0..).step_by(CHUNK_SIZE) {
        let chunk = file.read_at(offset, CHUNK_SIZE).await?;
        send(stream, CHUNK, &chunk).await?;
        if chunk.len() < CHUNK_SIZE {
            break;
        }
    }
    Ok(())
}

async fn send(mut stream: &Async<TcpStream>, kind: u8, body: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat()).await
}

async fn read_array<const N: usize>(mut stream: &Async<TcpStream>) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

pub enum Part {
    Chunk(Vec<u8>),
    End(std::result::Result<(), String>),
}

pub struct Client(Async<TcpStream>);

impl Client {
    pub async fn connect(
        pump: &IoPump,
        (address, secret): (SocketAddr, Secret),
    ) -> io::Result<Self> {
        let mut stream = Async::<TcpStream>::connect(pump, address).await?;
        stream.get_ref().set_nodelay(true)?;
        stream.write_all(&secret).await?;
        Ok(Self(stream))
    }

    pub async fn request(&mut self, file: usize) -> io::Result<()> {
        self.0.write_all(&file.to_le_bytes()).await
    }

    pub async fn receive(&mut self) -> io::Result<Part> {
        let [kind, length @ ..] = read_array::<5>(&self.0).await?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        self.0.read_exact(&mut body).await?;
        Ok(match kind {
            CHUNK => Part::Chunk(body),
            _ if body.is_empty() => Part::End(Ok(())),
            _ => Part::End(Err(String::from_utf8_lossy(&body).into_owned())),
        })
    }
}
