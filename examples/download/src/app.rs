//! The application: which thread does what.

use std::cell::RefCell;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use message_loop::{
    ChannelSender, LocalRunner, PoolRunner, SequenceBound, Thread, ThreadPool, TypedLocalRunner,
};
use message_loop_io::IoPump;
use sha2::{Digest, Sha256};

use crate::wire::{self, Client, Part, Secret};
use crate::{Result, files};

/// How many files are under way at once. Each has a connection.
pub const LANES: usize = 4;
const REFRESH: Duration = Duration::from_millis(33);

/// Each path with its SHA-256, or with why it has none.
pub type Outcomes = Vec<(PathBuf, std::result::Result<[u8; 32], String>)>;

#[derive(Clone, Default)]
pub struct Progress {
    files: usize,
    total_files: usize,
    bytes: u64,
    total_bytes: u64,
    pub under_way: [PathBuf; LANES],
}

/// Runs on the UI thread, and calls `show` there.
pub async fn download(dir: PathBuf, show: impl Fn(Progress) + Clone + 'static) -> Result<Outcomes> {
    let io = Thread::spawn_with_pump("io", IoPump::new)?;
    let pool = ThreadPool::builder("hash").workers(LANES).spawn()?;
    let workers = pool.runner();

    let root = dir.clone();
    let listing = workers.task(move || files::list(&root)).may_block().call()?.await?;

    let updates = LocalRunner::current().expect("this is the UI thread").channel(2, show.clone());
    let start = move |io: &TypedLocalRunner<IoPump>| {
        io.spawn_local(transfer(io.clone(), dir, listing, workers, updates))
    };
    let transfer = io.typed_runner().task(start).call()?.await??;
    let (progress, mut outcomes) = transfer.await??;
    show(progress);
    outcomes.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    Ok(outcomes)
}

/// What the lanes share. It needs no lock, since they all run on the IO thread.
struct Job {
    paths: Rc<[PathBuf]>,
    started: usize,
    progress: Progress,
    outcomes: Outcomes,
}

/// Runs on the IO thread.
async fn transfer(
    io: TypedLocalRunner<IoPump>,
    dir: PathBuf,
    listing: files::Listing,
    workers: PoolRunner,
    updates: ChannelSender<Progress>,
) -> Result<(Progress, Outcomes)> {
    let files::Listing { paths, total_bytes, unreadable } = listing;
    let progress = Progress { total_files: paths.len(), total_bytes, ..Progress::default() };
    let server = wire::serve(&io, paths.iter().map(|path| dir.join(path)).collect())?;
    let job = Job { paths: paths.into(), started: 0, progress, outcomes: unreadable };
    let job = Rc::new(RefCell::new(job));

    // A UI that falls behind misses updates, and holds nothing up.
    let watched = Rc::clone(&job);
    let refresh = io.timer(move |_| drop(updates.try_send(watched.borrow().progress.clone())));
    refresh.start_repeating(REFRESH);

    let mut lanes = Vec::new();
    for lane in 0..LANES {
        lanes.push(io.spawn_local(fetch(
            io.clone(),
            server,
            workers.clone(),
            Rc::clone(&job),
            lane,
        ))?);
    }
    for lane in lanes {
        lane.await??;
    }
    let mut job = job.borrow_mut();
    Ok((job.progress.clone(), std::mem::take(&mut job.outcomes)))
}

/// One lane. It reads a chunk while the pool hashes the one before, so it holds two at most.
async fn fetch(
    io: TypedLocalRunner<IoPump>,
    server: (SocketAddr, Secret),
    workers: PoolRunner,
    job: Rc<RefCell<Job>>,
    lane: usize,
) -> Result<()> {
    let mut client = Client::connect(io.pump(), server).await?;
    while let Some(file) = Job::start_next(&job, lane) {
        client.request(file).await?;
        // The file's own sequence keeps its chunks in order, on whichever worker is free.
        let hash = SequenceBound::new(&workers.sequence().task_runner(), Sha256::new)?;
        let mut hashing = None;
        let ending = loop {
            let chunk = match client.receive().await? {
                Part::Chunk(chunk) => chunk,
                Part::End(ending) => break ending,
            };
            job.borrow_mut().progress.bytes += chunk.len() as u64;
            if let Some(previous) = hashing.replace(hash.call(|hash| hash.update(chunk))?) {
                previous.await?;
            }
        };
        let digest = hash.call(Sha256::finalize_reset)?.await?;
        let mut job = job.borrow_mut();
        let path = std::mem::take(&mut job.progress.under_way[lane]);
        job.outcomes.push((path, ending.map(|()| digest.into())));
        job.progress.files += 1;
    }
    Ok(())
}

impl Job {
    fn start_next(job: &RefCell<Self>, lane: usize) -> Option<usize> {
        let job = &mut *job.borrow_mut();
        job.progress.under_way[lane] = job.paths.get(job.started)?.clone();
        job.started += 1;
        Some(job.started - 1)
    }
}

impl Progress {
    /// How much of a bar of `width` is filled. Each file counts a byte more, so empty ones count.
    pub fn filled(&self, width: usize) -> usize {
        let (done, total) =
            (self.bytes + self.files as u64, self.total_bytes + self.total_files as u64);
        (done * width as u64).checked_div(total).map_or(0, |filled| width.min(filled as usize))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [done, total] = [self.bytes, self.total_bytes].map(|bytes| bytes as f64 / 1_048_576.0);
        write!(f, "{}/{} files, {done:.1}/{total:.1} MiB", self.files, self.total_files)
    }
}
