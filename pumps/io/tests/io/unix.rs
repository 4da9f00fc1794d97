use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};

use futures_lite::future::zip;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use message_loop_io::net::UnixListener;
use message_loop_io::signal::{SIGKILL, SIGUSR1, SIGUSR2, SIGWINCH};
use message_loop_io::{Async, Fd, Interest};
use rustix::fs::{OFlags, fcntl_getfl};
use signal_hook::low_level::raise;

use crate::support::*;

fn read_by_watch(main: &Io, source: Fd<impl AsFd + 'static>) -> Vec<u8> {
    let ((all, data), ends) = (shared(Vec::new()), Count::default());
    let count = ends.clone();
    let _watch = main.pump().watch(source, Interest::Read, move |mut watch, _| {
        let mut buffer = [0; 3];
        match watch.read(&mut buffer).unwrap() {
            0 => _ = count.add(),
            len => data.borrow_mut().extend(&buffer[..len]),
        }
    });
    run_to(&ends, 1);
    all.take()
}

#[test]
fn what_stdin_may_be_redirected_from_is_read_to_its_end() {
    let (main, mut file) = (io_loop(), tempfile::tempfile().unwrap());
    let (pipe, mut writer) = io::pipe().unwrap();
    writer
        .write_all(b"line\r\n\xff")
        .and(file.write_all(b"line\r\n\xff"))
        .and(file.rewind())
        .unwrap();
    drop(writer);
    assert_eq!(read_by_watch(&main, Fd::shared(pipe)), b"line\r\n\xff");
    assert_eq!(read_by_watch(&main, Fd::shared(file.try_clone().unwrap())), b"line\r\n\xff");
    #[cfg(target_os = "linux")]
    assert_eq!(read_by_watch(&main, Fd::shared(File::open("/dev/null").unwrap())), b"");

    let mut data = Vec::new();
    file.rewind().unwrap();
    block_on(Async::new(main.pump(), Fd::<File>::shared(file)).unwrap().read_to_end(&mut data))
        .unwrap();
    assert_eq!(data, b"line\r\n\xff");
}

#[test]
fn each_end_of_a_pipe_hears_that_the_other_has_closed() {
    let (main, calls) = (io_loop(), Count::default());
    let ends: [(OwnedFd, _); 2] = [
        (io::pipe().unwrap().0.into(), Interest::Read),
        (io::pipe().unwrap().1.into(), Interest::Write),
    ];
    for (end, interest) in ends {
        let count = calls.clone();
        let watch = main.pump().watch(Fd::new(end).unwrap(), interest, move |watch, ready| {
            // A child that another test is starting may hold the other end for a moment.
            if ready.is_hangup() {
                count.add();
                watch.end();
            }
        });
        watch.unwrap().detach();
    }
    run_to(&calls, 2);
}

#[test]
fn a_shared_descriptor_keeps_its_mode_and_does_not_block() {
    let (main, (reader, writer), data) = (io_loop(), io::pipe().unwrap(), vec![7; 200_000]);
    let mut reader = Async::new(main.pump(), Fd::shared(reader)).unwrap();
    let mut writer = Async::new(main.pump(), Fd::shared(writer)).unwrap();
    let mut received = vec![0; data.len()];
    let (written, read) = block_on(zip(writer.write_all(&data), reader.read_exact(&mut received)));
    assert!(written.and(read).is_ok() && received == data);
    assert!(!fcntl_getfl(reader.get_ref()).unwrap().contains(OFlags::NONBLOCK));
}

#[test]
fn an_ended_watch_leaves_the_poll_although_a_duplicate_lives() {
    let (main, (reader, _writer)) = (io_loop(), io::pipe().unwrap());
    let reader = std::rc::Rc::new(reader);
    let watch = |reader| main.pump().watch(Fd::shared(reader), Interest::Read, |_, _| {});
    let first = watch(reader.clone()).unwrap();
    #[cfg(target_os = "linux")]
    assert_eq!(watch(reader.clone()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    drop(first);
    drop(watch(reader).unwrap());
}

#[test]
fn a_unix_socket_is_a_stream() {
    let (main, folder, mut text) = (io_loop(), tempfile::tempdir().unwrap(), String::new());
    let path = folder.path().join("socket");
    let listener = Async::new(main.pump(), UnixListener::bind(&path).unwrap()).unwrap();
    let mut client = block_on(Async::connect_unix(main.pump(), &path)).unwrap();
    block_on(async {
        client.write_all(b"hello").await.and(client.close().await).unwrap();
        listener.accept().await.unwrap().0.read_to_string(&mut text).await.unwrap();
    });
    assert_eq!(text, "hello");
}

#[test]
fn data_behind_an_urgent_byte_is_not_left_unread() {
    let (main, (ours, mut peer), mut text) = (io_loop(), pair(), [0; 64]);
    peer.set_nodelay(true).unwrap();
    peer.write_all(b"abc").unwrap();
    rustix::net::send(&peer, b"!", rustix::net::SendFlags::OOB).unwrap();
    peer.write_all(b"def").unwrap();
    let (mut stream, mut len) = (Async::new(main.pump(), ours).unwrap(), 0);
    while len < 6 {
        len += block_on(stream.read(&mut text[len..])).unwrap();
    }
    assert_eq!(&text[..len], b"abcdef");
}

#[test]
fn every_watch_of_a_signal_hears_it_until_it_is_dropped() {
    let (main, (seen, log)) = (io_loop(), shared(Vec::new()));
    let [first, _second] = [(); 2].map(|()| {
        let log = log.clone();
        main.pump().watch_signals(&[SIGUSR1, SIGUSR2], move |it| log.borrow_mut().push(it)).unwrap()
    });
    raise(SIGUSR1).unwrap();
    run_until_idle();
    assert_eq!(seen.take(), [SIGUSR1; 2]);
    raise(SIGUSR2).and(raise(SIGUSR1)).unwrap();
    drop(first);
    run_until_idle();
    assert_eq!(seen.take(), [SIGUSR1, SIGUSR2]);
}

#[test]
fn a_watch_hears_only_its_own_signals_and_none_from_before_it() {
    use message_loop_io::signal::{SIGPROF, SIGXCPU};

    let (main, (seen, log)) = (io_loop(), shared(Vec::new()));
    let watch = |name: &'static str, signal| {
        let log = log.clone();
        main.pump().watch_signals(&[signal, signal], move |_| log.borrow_mut().push(name)).unwrap()
    };
    let _early = [watch("early", SIGPROF), watch("other", SIGXCPU)];
    raise(SIGPROF).unwrap();
    let _late = watch("late", SIGPROF);
    run_until_idle();
    assert_eq!(seen.take(), ["early"]);
    raise(SIGXCPU).unwrap();
    run_until_idle();
    assert_eq!(seen.take(), ["other"]);
}

#[test]
fn a_signal_that_cannot_be_watched_is_an_error() {
    let main = io_loop();
    for signal in [SIGKILL, 0, -1, 100, 1_000] {
        let error = main.pump().watch_signals(&[SIGWINCH, signal], drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_refused_watch_takes_no_signals_default_action() {
    use message_loop_io::signal::SIGVTALRM;

    let main = io_loop();
    let refusal = main.pump().watch_signals(&[SIGVTALRM, 100], |_| {}).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    assert_eq!(caught >> (SIGVTALRM - 1) & 1, 0);
}
