//! The example as a user runs it, beside `sha256sum`.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use tempfile::{TempDir, tempdir};

/// `cargo test` builds the example, unless it is told to build only this test.
fn download_after(shell_commands: &str) -> Command {
    let program = env::current_exe().unwrap().with_file_name("../examples/download");
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{shell_commands}\nexec timeout 300 \"$0\" \"$@\"")).arg(program);
    command
}

fn in_terminal() -> Command {
    download_after("unset DISPLAY")
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
fn assert_prints_as_sha256sum(output: &Output, dir: &Path) {
    let script = r"find . -xtype f -printf '%P\0' | LC_ALL=C sort -z | xargs -0r sha256sum --";
    let expected = Command::new("sh").args(["-c", script]).current_dir(dir).output().unwrap();
    let [ours, theirs] = [output, &expected].map(|it| it.stdout.escape_ascii().to_string());
    assert_eq!(ours, theirs, "{}", stderr(output));
}

fn odd_folder() -> TempDir {
    let dir = tempdir().unwrap();
    let path = |name: &[u8]| dir.path().join(OsStr::from_bytes(name));
    fs::create_dir_all(path(b"a/deep/empty folder")).unwrap();
    let names: [&[u8]; 9] = [
        b"a b ",
        b"a/deep/file",
        b"a.txt",
        b".hidden",
        b"--help",
        b"new\nline\r",
        br"back\slash",
        b"latin-1 \xe9",
        "\u{65e5}\u{672c} %20?#".as_bytes(),
    ];
    names.iter().for_each(|name| fs::write(path(name), name).unwrap());
    for size in [0, (256 << 10) - 1, 256 << 10, (1 << 20) + 1] {
        let content: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
        fs::write(dir.path().join(size.to_string()), content).unwrap();
    }
    symlink("a.txt", path(b"link to a file")).unwrap();
    symlink(".", path(b"link to a folder")).unwrap();
    UnixListener::bind(path(b"socket")).unwrap();
    dir
}

#[test]
fn odd_files_print_as_sha256sum_prints_them() {
    let dir = odd_folder();
    let output = in_terminal().arg(dir.path()).output().unwrap();
    assert_prints_as_sha256sum(&output, dir.path());
    assert!(output.status.success());
    assert!(stderr(&output).contains("##] 14/14 files"), "{}", stderr(&output));
}

#[test]
#[ignore = "needs a display"]
fn a_window_gives_the_same_output_and_no_bar() {
    let dir = odd_folder();
    let output = download_after("").arg(dir.path()).output().unwrap();
    assert_prints_as_sha256sum(&output, dir.path());
    assert_eq!((output.status.code(), &*stderr(&output)), (Some(0), ""));
}

#[test]
fn without_a_folder_it_takes_the_projects_source() {
    let output = in_terminal().current_dir("/").output().unwrap();
    assert_prints_as_sha256sum(&output, &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src"));
}

#[test]
fn thousands_of_files_need_few_descriptors() {
    let dir = tempdir().unwrap();
    (0..3_000).for_each(|n| fs::write(dir.path().join(n.to_string()), n.to_string()).unwrap());
    let output = download_after("unset DISPLAY; ulimit -n 64").arg(dir.path()).output().unwrap();
    assert_prints_as_sha256sum(&output, dir.path());
}

#[test]
fn a_file_may_be_larger_than_the_memory_allowed() {
    let dir = tempdir().unwrap();
    fs::File::create(dir.path().join("large")).unwrap().set_len(96 << 20).unwrap();
    let output = download_after("unset DISPLAY; ulimit -d 65536").arg(dir.path()).output().unwrap();
    assert_prints_as_sha256sum(&output, dir.path());
}

#[test]
fn an_empty_folder_prints_nothing() {
    let output = in_terminal().arg(tempdir().unwrap().path()).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(0), 0));
}

#[test]
fn a_path_that_is_no_folder_is_named() {
    for path in ["/no/such/folder", "Cargo.toml"] {
        let output = in_terminal().arg(path).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).starts_with(&format!("download: {path}: ")));
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_costs_no_other() {
    let dir = odd_folder();
    symlink("nowhere", dir.path().join("dangling")).unwrap();
    // Even root can open this and yet not read it.
    symlink("/proc/self/mem", dir.path().join("0 unreadable")).unwrap();
    let output = in_terminal().arg(dir.path()).output().unwrap();
    assert_prints_as_sha256sum(&output, dir.path());
    assert_eq!(output.status.code(), Some(1));
    assert!(["/dangling: ", "/0 unreadable: "].iter().all(|name| stderr(&output).contains(name)));
}
