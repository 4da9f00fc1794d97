//! Starts `nats-server` on 127.0.0.1, for the tests and the benchmark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub struct NatsServer {
    pub url: String,
    process: Child,
    files: TempDir,
}

impl NatsServer {
    /// Starts a server with JetStream, and these further lines of configuration.
    pub fn start(configuration: &str) -> Self {
        let files = TempDir::new().unwrap();
        fs::write(files.path().join("nats.conf"), configuration).unwrap();
        let mut server = Self { url: String::new(), process: spawn(files.path(), "-1"), files };
        server.wait_until_listening();
        server
    }

    /// Kills the server as `kill -9` does, lets `meanwhile` at the folder of its streams, and starts
    /// it again on the same port.
    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn crash(&mut self, meanwhile: impl FnOnce(PathBuf)) {
        self.kill();
        meanwhile(self.files.path().join("jetstream/$G/streams"));
        self.process = spawn(self.files.path(), self.url.rsplit_once(':').unwrap().1);
        self.wait_until_listening();
    }

    fn wait_until_listening(&mut self) {
        let ports = self.files.path().join(format!("nats-server_{}.ports", self.process.id()));
        let started = Instant::now();
        loop {
            assert!(started.elapsed().as_secs() < 60, "nats-server did not start");
            assert!(self.process.try_wait().unwrap().is_none(), "nats-server has exited");
            std::thread::sleep(Duration::from_millis(10));
            let ports = fs::read_to_string(&ports).unwrap_or_default();
            if let Some(url) = ports.split('"').find(|text| text.contains("://")) {
                return url.clone_into(&mut self.url);
            }
        }
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn spawn(files: &Path, port: &str) -> Child {
    Command::new("nats-server")
        .args(["-c", "nats.conf", "-js", "-a", "127.0.0.1", "-p", port])
        .args(["-sd", ".", "--ports_file_dir", "."])
        .current_dir(files)
        .stderr(Stdio::null())
        .spawn()
        .expect("nats-server should be on the PATH; scripts/test installs it")
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}
