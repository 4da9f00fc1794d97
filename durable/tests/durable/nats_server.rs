//! Starts `nats-server` on 127.0.0.1, for the tests and the benchmark.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct NatsServer {
    pub url: String,
    process: Child,
    _files: TempDir,
}

impl NatsServer {
    /// Starts a server with JetStream, and these further lines of configuration.
    pub fn start(configuration: &str) -> Self {
        let files = TempDir::new().unwrap();
        fs::write(files.path().join("nats.conf"), configuration).unwrap();
        let process = Command::new("nats-server")
            .args(["-c", "nats.conf", "-js", "-a", "127.0.0.1", "-p", "-1"])
            .args(["-sd", ".", "--ports_file_dir", "."])
            .current_dir(&files)
            .stderr(Stdio::null())
            .spawn()
            .expect("nats-server should be on the PATH; scripts/test installs it");
        let ports = files.path().join(format!("nats-server_{}.ports", process.id()));
        let mut server = Self { url: String::new(), process, _files: files };
        let started = Instant::now();
        while server.url.is_empty() {
            assert!(started.elapsed().as_secs() < 60, "nats-server did not start");
            assert!(server.process.try_wait().unwrap().is_none(), "nats-server has exited");
            std::thread::sleep(Duration::from_millis(10));
            let ports = fs::read_to_string(&ports).unwrap_or_default();
            server.url =
                ports.split('"').find(|text| text.contains("://")).unwrap_or("").to_owned();
        }
        server
    }
}

impl Drop for NatsServer {
    /// Kills the server as `kill -9` does.
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
