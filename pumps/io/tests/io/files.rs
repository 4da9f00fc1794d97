use std::io::ErrorKind;

use futures_lite::AsyncReadExt;
use futures_lite::future::zip;
use message_loop_io::fs::{self, File};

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
        assert_eq!(file.read_at(1 << 40, 10).await.unwrap(), []);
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
        assert_eq!(file.read_at(0, 10).await.unwrap(), []);
        let (second, first) = zip(file.write_at(3, "def"), file.write_at(0, "abc")).await;
        first.and(second).and(file.sync_all().await).unwrap();
        assert_eq!(file.metadata().await.unwrap().len(), 6);
        assert_eq!(file.read_at(0, 10).await.unwrap(), b"abcdef");
    });
}

#[test]
fn an_error_names_the_file() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let path = folder.path().join("the-file");
    let missing = block_on(fs::read(&path)).unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    std::fs::write(&path, "").unwrap();
    let read_only =
        block_on(async { File::open(&path).await?.write_at(0, "x").await }).unwrap_err();
    assert!([missing, read_only].iter().all(|error| error.to_string().contains("the-file")));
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
fn the_pools_threads_exit_once_they_are_idle() {
    let pool_threads = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
        names.filter(|name| name.starts_with("blocking-")).count()
    };
    let (_main, start) = (io_loop(), std::time::Instant::now());
    // A thread's own status names it, which shows that the pool's threads are being counted.
    assert!(block_on(fs::read("/proc/thread-self/comm")).unwrap().starts_with(b"blocking-"));
    while pool_threads() > 0 {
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
