//! Keeps an index of the words in a folder's files, and says which files have each word you type.
//!
//! `cargo run --release -p message-loop-indexer -- DIR CACHE`
//!
//! It reads files on all cores, and again when they change. At Ctrl-C it saves the index in the file
//! `CACHE`, and abandons the reading that is under way. The next run starts from there. For Unix.

mod index;
mod scan;

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use futures_lite::io::BufReader;
use futures_lite::{AsyncBufReadExt, StreamExt};
use message_loop::{LocalRunner, MessageLoop, RunLoop, ThreadPool};
use message_loop_io::signal::{SIGINT, SIGTERM};
use message_loop_io::{Async, Fd, IoPump, fs};
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::index::{Documents, Index};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("indexer: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [dir, cache] = &arguments[..] else { return Err("usage: indexer DIR CACHE".into()) };
    let dir = dir.canonicalize().map_err(|error| format!("{}: {error}", dir.display()))?;
    let documents = load(cache, &dir).map_err(|error| format!("{}: {error}", cache.display()))?;

    // This must outlive the loop. Its drop may join a thread that waits for room in the loop's channel.
    let _watcher;
    let (main, pool) = (MessageLoop::with_pump(IoPump::new()?), ThreadPool::spawn("indexer")?);
    let (local, run) = (main.local_runner(), RunLoop::new());
    let quit = run.quit_handle();
    let signals = main.pump().watch_signals(&[SIGINT, SIGTERM], move |_| quit.quit())?;

    let index = Index::new(pool.runner(), documents);
    _watcher = watch(&local, &dir, &index)?;
    index.refresh(dir);
    let input = Async::new(main.pump(), Fd::shared(io::stdin()))?;
    local.spawn_local(answer_queries(input, Rc::clone(&index)))?;
    run.run()?;

    // From here a second Ctrl-C kills the process. The cache is then the old or the new.
    drop(signals);
    local.block_on(fs::replace(cache, to_json(&index.documents.borrow())?))??;
    Ok(pool.stop()?)
}

/// notify calls back on a thread of its own, so a channel brings its events to the loop.
fn watch(local: &LocalRunner, dir: &Path, index: &Rc<Index>) -> Result<RecommendedWatcher> {
    let (index, root) = (Rc::clone(index), dir.to_owned());
    let events = local.channel(1024, move |event: notify::Result<Event>| match event {
        Ok(event) if event.need_rescan() => index.refresh(root.clone()),
        Ok(event) => event.paths.into_iter().for_each(|path| index.note_edit(path)),
        Err(error) => eprintln!("indexer: {error}"),
    });
    // Our own reading must not count as a change.
    let config =
        Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(move |event| drop(events.send(event)), config)?;
    watcher.watch(dir, RecursiveMode::Recursive)?;
    Ok(watcher)
}

async fn answer_queries(input: Async<Fd<io::Stdin>>, index: Rc<Index>) {
    let mut lines = BufReader::new(input).split(b'\n');
    while let Some(Ok(line)) = lines.next().await {
        let word = String::from_utf8_lossy(line.trim_ascii());
        println!("{word}: {:?}", index.files_with(&word));
    }
}

fn load(cache: &Path, dir: &Path) -> Result<Documents> {
    let mut documents: Documents = match std::fs::read(cache) {
        Err(error) if error.kind() == ErrorKind::NotFound => Documents::new(),
        json => serde_json::from_slice(&json?)?,
    };
    documents.retain(|path, _| path.starts_with(dir));
    Ok(documents)
}

/// JSON cannot hold a name that is not UTF-8, so such a file is read again at the next start.
fn to_json(documents: &Documents) -> Result<Vec<u8>> {
    let named = documents.iter().filter_map(|(path, document)| Some((path.to_str()?, document)));
    Ok(serde_json::to_vec(&named.collect::<BTreeMap<_, _>>())?)
}
