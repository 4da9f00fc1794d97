use std::io::ErrorKind;

use futures_lite::AsyncReadExt;
use futures_lite::future::zip;
use message_loop_io::fs::{self, File};
use message_loop_io::run_blocking;

use crate::streams::much_data;
use crate::support::*;

#[test]
fn a_file_is_read_back_whole_in_parts_and_as_a_stream() {
    let (_main, folder, data) = (io_loop(), tempfile::tempdir().unwrap(), much_data());
    let path = folder.path().join("an odd näme");
    block_on(async {
        fs::write(&path, data.clone()).await.unwrap();
        assert!(fs::read(&path).await.unwrap() == data);
        let file = File::open(&path).await.unwrap();
        assert_eq!(file.read_at(252, 3).await.unwrap(), [1, 2, 3]);
        assert!(file.read_at(5, usize::MAX).await.unwrap() == data[5..]);
        assert_eq!(file.read_at(1 << 40, 10).await.unwrap(), b"");
        let mut streamed = Vec::new();
        file.reader(7).read_to_end(&mut streamed).await.unwrap();
        assert!(streamed == data[7..]);
    });
}

#[test]
fn writes_in_flight_do_not_disturb_each_other() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    block_on(async {
        let file = File::create(folder.path().join("file")).await.unwrap();
        assert_eq!(file.read_at(0, 10).await.unwrap(), b"");
        let (second, first) = zip(file.write_at(3, "def"), file.write_at(0, "abc")).await;
        first.and(second).and(file.sync_all().await).unwrap();
        assert_eq!(file.metadata().await.unwrap().len(), 6);
        assert_eq!(file.read_at(0, 10).await.unwrap(), b"abcdef");
    });
}

#[test]
fn an_error_names_the_file_and_keeps_the_systems_code() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let (path, missing) = (folder.path().join("the-file"), folder.path().join("no/the-file"));
    std::fs::write(&path, "x").unwrap();
    let errors = block_on(async {
        let read_only = File::open(&path).await.unwrap();
        let write_only =
            File::open_with(&path, std::fs::File::options().write(true)).await.unwrap();
        [
            fs::read(&missing).await.err(),
            fs::write(&missing, "").await.err(),
            fs::replace(&missing, "").await.err(),
            fs::rename(&missing, &path).await.err(),
            File::open(&missing).await.err(),
            read_only.write_at(0, "x").await.err(),
            write_only.read_at(0, 1).await.err(),
            write_only.reader(0).read(&mut [0]).await.err(),
        ]
    });
    assert_eq!(errors[0].as_ref().unwrap().kind(), ErrorKind::NotFound);
    for error in errors.map(Option::unwrap) {
        assert!(error.to_string().contains("the-file") && system_code(&error).is_some(), "{error}");
    }
}

#[test]
fn in_each_open_mode_a_write_lands_where_it_was_asked_to_or_fails() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let path = folder.path().join("file");
    for mode in 1..8 {
        let [read, write, append] = [1, 2, 4].map(|bit| mode & bit != 0);
        std::fs::write(&path, "abc").unwrap();
        block_on(async {
            let mut options = std::fs::File::options();
            let file = File::open_with(&path, options.read(read).write(write).append(append));
            let file = file.await.unwrap();
            assert_eq!(file.write_at(1, "B").await.is_ok(), write && !append, "mode {mode}");
            assert_eq!(file.append("d").await.is_ok(), append, "mode {mode}");
            assert_eq!(file.read_at(2, 1).await.ok(), read.then(|| b"c".into()), "mode {mode}");
            for offset in [u64::MAX, u64::MAX - 1] {
                file.write_at(offset, "!").await.unwrap_err();
                file.read_at(offset, 1).await.unwrap_err();
            }
        });
        let expected = if append {
            "abcd"
        } else if write {
            "aBc"
        } else {
            "abc"
        };
        assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
    }
}

#[test]
fn a_file_is_replaced_whole_and_renamed_with_nothing_left_over() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    block_on(async {
        fs::replace(&first, "old").await.unwrap();
        #[cfg(unix)]
        let early_reader = File::open(&first).await.unwrap();
        fs::replace(&first, "new").await.unwrap();
        #[cfg(unix)]
        assert_eq!(early_reader.read_at(0, 9).await.unwrap(), b"old");
        fs::write(&second, "in the way").await.and(fs::rename(&first, &second).await).unwrap();
        assert_eq!(fs::read(&second).await.unwrap(), b"new");
        fs::replace(folder.path(), "").await.unwrap_err();
    });
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn replacing_keeps_a_link_and_a_mode_and_refuses_what_is_no_regular_file() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let [file, link, cycle, socket] =
        ["file", "link", "cycle", "socket"].map(|it| folder.path().join(it));
    symlink("file", &link).and(symlink("cycle", &cycle)).unwrap();
    block_on(fs::replace(&link, "made")).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    block_on(fs::replace(&link, "secret")).unwrap();
    assert!(link.is_symlink() && std::fs::read(&file).unwrap() == b"secret");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert_eq!(block_on(fs::replace(&socket, "")).unwrap_err().kind(), ErrorKind::InvalidInput);
    block_on(fs::replace(&cycle, "")).unwrap_err();
}

#[test]
fn blocking_functions_run_beside_the_loop_and_each_other() {
    let (_main, (sender, receiver)) = (io_loop(), std::sync::mpsc::channel());
    let receive = run_blocking(move || receiver.recv_timeout(TIMEOUT));
    let (received, sent) = block_on(zip(receive, run_blocking(move || sender.send(7))));
    assert_eq!((received.unwrap(), sent.unwrap()), (Ok(7), Ok(())));
}

#[test]
#[should_panic = "in the function"]
fn the_panic_of_a_blocking_function_goes_to_whoever_awaits_it() {
    _ = futures_lite::future::block_on(run_blocking(|| panic!("in the function")));
}

#[test]
#[cfg(unix)]
fn a_read_that_blocks_does_not_block_the_loop() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let fifo = folder.path().join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let write_later = async {
        message_loop::sleep(10 * MS).await;
        std::fs::write(&fifo, "late").unwrap();
    };
    assert_eq!(block_on(zip(fs::read(&fifo), write_later)).0.unwrap(), b"late");
}

#[test]
#[cfg(target_os = "linux")]
fn the_pools_extra_threads_exit_once_they_are_idle() {
    const BURST: usize = 20;
    let (main, start) = (io_loop(), std::time::Instant::now());
    let all_at_once = std::sync::Arc::new(std::sync::Barrier::new(BURST));
    let jobs = [(); BURST].map(|()| {
        let all_at_once = all_at_once.clone();
        let own_thread = move || (all_at_once.wait(), std::fs::canonicalize("/proc/thread-self")).1;
        main.local_runner().spawn_local(run_blocking(own_thread)).unwrap()
    });
    let threads = jobs.map(|job| block_on(job).unwrap().unwrap().unwrap());
    while threads.iter().filter(|thread| thread.exists()).count() > 1 {
        assert!(start.elapsed() < TIMEOUT, "they are still there");
        std::thread::sleep(50 * MS);
    }
}

#[test]
fn an_empty_read_of_a_file_loses_nothing() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    for data in [b"hello".to_vec(), much_data()] {
        let path = folder.path().join("file");
        std::fs::write(&path, &data).unwrap();
        block_on(async {
            let mut reader = File::open(&path).await.unwrap().reader(0);
            assert_eq!(reader.read(&mut []).await.unwrap(), 0);
            let mut rest = Vec::new();
            reader.read_to_end(&mut rest).await.unwrap();
            assert!(rest == data, "{} of {} bytes", rest.len(), data.len());
        });
    }
}
