//! The work that runs on the pool: finding out what is at one path.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use message_loop::CancelToken;
use serde::{Deserialize, Serialize};

/// Longer runs of letters are cut to this many bytes.
const MAX_WORD: usize = 100;

/// A file's size, and the time of its last change.
pub type Stamp = (u64, SystemTime);

#[derive(Serialize, Deserialize)]
pub struct Document {
    /// `None` if the file is known to have changed since.
    pub stamp: Option<Stamp>,
    pub words: BTreeSet<String>,
}

pub enum Found {
    File(Document),
    /// The file still has the stamp that was given.
    Unchanged,
    Folder(BTreeSet<PathBuf>),
    /// Or a link, a pipe or a device, which are left out.
    Nothing,
}

pub fn scan(path: &Path, known: Option<Stamp>, stale: &CancelToken) -> io::Result<Found> {
    let look = || {
        let metadata = fs::symlink_metadata(path)?;
        let stamp = Some((metadata.len(), metadata.modified()?));
        Ok(if metadata.is_dir() {
            let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
            Found::Folder(entries.collect::<io::Result<_>>()?)
        } else if !metadata.is_file() {
            Found::Nothing
        } else if stamp == known {
            Found::Unchanged
        } else {
            Found::File(Document { stamp, words: words_in(File::open(path)?, stale)? })
        })
    };
    look().or_else(|error: io::Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(Found::Nothing),
        _ => Err(error),
    })
}

fn words_in(file: File, stale: &CancelToken) -> io::Result<BTreeSet<String>> {
    let (mut file, mut words, mut word) = (BufReader::new(file), BTreeSet::new(), Vec::new());
    let mut end_word = |word: &mut Vec<u8>| {
        if !word.is_empty() {
            words.insert(String::from_utf8_lossy(word).into_owned());
            word.clear();
        }
    };
    while let chunk @ [_, ..] = file.fill_buf()? {
        if stale.is_canceled() {
            return Err(ErrorKind::Interrupted.into());
        }
        for &byte in chunk {
            if !(byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()) {
                end_word(&mut word);
            } else if word.len() < MAX_WORD {
                word.push(byte);
            }
        }
        let len = chunk.len();
        file.consume(len);
    }
    end_word(&mut word);
    Ok(words)
}
