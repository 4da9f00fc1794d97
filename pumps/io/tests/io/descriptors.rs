//! Every operation of a stream, on every sort of descriptor, owned and shared.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::mpsc;

use futures_lite::future::{poll_once, zip};
use futures_lite::io::BufReader;
use futures_lite::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use message_loop_io::{Async, Fd};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sort {
    Tcp,
    Unix,
    Pipe,
    Fifo,
    Terminal,
    Master,
}

use Sort::*;

const SORTS: [Sort; 6] = [Tcp, Unix, Pipe, Fifo, Terminal, Master];

/// An end to write to, and the end at which that arrives. Both are blocking.
fn ends(sort: Sort) -> [OwnedFd; 2] {
    let ends: [OwnedFd; 2] = match sort {
        Tcp => Some(pair()).map(|(a, b)| [a.into(), b.into()]).unwrap(),
        Unix => UnixStream::pair().map(|(a, b)| [a.into(), b.into()]).unwrap(),
        Pipe => io::pipe().map(|(reader, writer)| [writer.into(), reader.into()]).unwrap(),
        Fifo => {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("fifo");
            assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
            let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
            [File::options().write(true).open(&path).unwrap().into(), reader.unwrap().into()]
        }
        Terminal | Master => {
            let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
            grantpt(&master).and(unlockpt(&master)).unwrap();
            let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
            let mut options = File::options();
            let terminal = options.read(true).write(true).custom_flags(libc::O_NOCTTY).open(name);
            let terminal = OwnedFd::from(terminal.unwrap());
            if sort == Terminal {
                return [terminal, master];
            }
            // Without this the terminal would wait for whole lines, and echo them.
            let mut settings = tcgetattr(&terminal).unwrap();
            settings.make_raw();
            tcsetattr(&terminal, OptionalActions::Now, &settings).unwrap();
            [master, terminal]
        }
    };
    ends.iter().for_each(|end| fcntl_setfl(end, OFlags::empty()).unwrap());
    ends
}

fn stream(main: &Io, fd: OwnedFd, is_shared: bool) -> Async<Fd<OwnedFd>> {
    Async::new(main.pump(), if is_shared { Fd::shared(fd) } else { Fd::new(fd).unwrap() }).unwrap()
}

/// Each case has a thread, so that one which blocks its loop fails the test instead of hanging it.
fn for_each_sort(case: fn(&Io, Sort, bool)) {
    for (sort, is_shared) in SORTS.into_iter().flat_map(|sort| [(sort, false), (sort, true)]) {
        let (done, result) = mpsc::channel();
        std::thread::spawn(move || {
            case(&io_loop(), sort, is_shared);
            done.send(())
        });
        result.recv_timeout(TIMEOUT).unwrap_or_else(|it| panic!("{sort:?}, {is_shared}: {it}"));
    }
}

#[test]
fn nothing_blocks_when_the_other_end_stalls_and_nothing_is_lost() {
    for_each_sort(|main, sort, is_shared| {
        let [mut writer, reader] = ends(sort).map(|end| stream(main, end, is_shared));
        let would_block = |error: io::Error| assert_eq!(error.kind(), ErrorKind::WouldBlock);
        would_block(reader.get_ref().read(&mut [0]).unwrap_err());
        // A terminal runs out of room in the middle of a write only if that has several lines.
        let (lines, mut sent) = (b"ab\n".repeat(1_000), Vec::<u8>::new());
        would_block(loop {
            match writer.get_ref().write(&lines) {
                Ok(len) => sent.extend(&lines[..len]),
                Err(error) => break error,
            }
        });

        let (mut buffered, mut received) = (BufReader::new(&reader), Vec::new());
        let (written, read) =
            block_on(zip(writer.write_all(b"."), buffered.read_until(b'.', &mut received)));
        written.and(read).unwrap();
        received.retain(|byte| !b"\r.".contains(byte));
        assert!(received == sent);
        for end in [writer, reader] {
            assert_eq!(fcntl_getfl(end.get_ref()).unwrap().contains(OFlags::NONBLOCK), !is_shared);
        }
    });
}

#[test]
fn closing_gives_the_peer_its_end_of_input_or_says_that_it_cannot() {
    for_each_sort(|main, sort, is_shared| {
        let [mut writer, mut reader] = ends(sort).map(|end| stream(main, end, is_shared));
        block_on(async {
            writer.write_all(b"last").await.unwrap();
            let closed = writer.close().await;
            match (sort, is_shared) {
                (Pipe | Fifo, true) | (Master, _) => {
                    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Unsupported);
                    writer.write_all(b"still open").await.unwrap();
                }
                (Terminal, _) => closed.unwrap(),
                _ => {
                    let mut received = Vec::new();
                    closed.and(reader.read_to_end(&mut received).await).unwrap();
                    assert_eq!(received, b"last");
                    writer.write(b"late").await.unwrap_err();
                    writer.close().await.unwrap();
                }
            }
            if let Tcp | Unix = sort {
                reader
                    .write_all(b"answer")
                    .await
                    .and(writer.read_exact(&mut [0; 6]).await)
                    .unwrap();
            }
        });
    });
}

#[test]
fn a_waiting_reader_hears_that_the_other_end_was_dropped() {
    for_each_sort(|main, sort, is_shared| {
        let [writer, mut reader] = ends(sort).map(|end| stream(main, end, is_shared));
        let (read, ()) = block_on(zip(reader.read(&mut [0]), async { drop(writer) }));
        // Linux gives a pseudo-terminal an error in place of an end.
        assert!(read.map_or(matches!(sort, Terminal | Master), |len| len == 0));
    });
}

#[test]
fn closing_a_pipe_fails_the_writes_that_wait_on_it() {
    let (main, (writer, mut reader)) =
        (io_loop(), message_loop_io::mio::unix::pipe::new().unwrap());
    let writer = std::rc::Rc::new(Async::new(main.pump(), writer).unwrap());
    let waiting = writer.clone();
    let write = async move { (&*waiting).write_all(&vec![0; 1 << 20]).await };
    let write = main.local_runner().spawn_local(write).unwrap();
    run_until_idle();
    block_on((&*writer).close()).unwrap();
    block_on(write).unwrap().unwrap_err();
    reader.set_nonblocking(false).and(reader.read_to_end(&mut Vec::new())).unwrap();
}

#[test]
fn the_wrong_direction_is_an_error_and_not_a_wait() {
    let main = io_loop();
    for (sort, is_shared) in [(Pipe, false), (Pipe, true), (Fifo, false), (Fifo, true)] {
        let [mut writer, mut reader] = ends(sort).map(|end| stream(&main, end, is_shared));
        let errors = [
            block_on(poll_once(writer.read(&mut [0]))).unwrap(),
            block_on(poll_once(reader.write(b"x"))).unwrap(),
            writer.get_ref().read(&mut [0]),
            reader.get_ref().write(b"x"),
        ];
        assert_eq!(errors.map(|it| it.unwrap_err().raw_os_error()), [Some(libc::EBADF); 4]);
        block_on(reader.close()).expect("it has no writing to end");
    }
}

#[test]
fn a_shared_datagram_socket_or_file_takes_a_write_whole() {
    let (main, (ours, peer), data) = (io_loop(), UnixDatagram::pair().unwrap(), [7; 2_000]);
    for fd in [ours.into(), tempfile::tempfile().unwrap().into()] {
        let mut stream = stream(&main, fd, true);
        assert_eq!(block_on(stream.write(&data)).unwrap(), data.len());
        block_on(stream.close()).unwrap();
    }
    assert_eq!(peer.recv(&mut [0; 4_000]).unwrap(), data.len());
}

#[test]
fn a_terminal_that_waits_for_several_characters_does_not_block_a_read() {
    let [master, terminal] = ends(Master);
    let mut settings = tcgetattr(&terminal).unwrap();
    settings.special_codes[rustix::termios::SpecialCodeIndex::VMIN] = 9;
    settings.special_codes[rustix::termios::SpecialCodeIndex::VTIME] = 255;
    tcsetattr(&terminal, OptionalActions::Now, &settings).unwrap();
    let (main, start) = (io_loop(), std::time::Instant::now());
    rustix::io::write(&master, b"x").unwrap();
    assert_eq!(block_on(stream(&main, terminal, true).read(&mut [0; 9])).unwrap(), 1);
    assert!(start.elapsed().as_secs() < 25, "it waited out the terminal's timer");
}
