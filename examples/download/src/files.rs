//! Which files count, and how `sha256sum` prints them.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::app::Outcomes;

/// Paths are relative to the folder.
#[derive(Default)]
pub struct Listing {
    pub paths: Vec<PathBuf>,
    pub total_bytes: u64,
    pub unreadable: Outcomes,
}

/// Regular files, and links to them. Pipes, devices and links to folders are left out.
pub fn list(dir: &Path) -> Listing {
    let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_owned();
    let mut listing = Listing::default();
    for entry in WalkDir::new(dir) {
        let (path, metadata) = match entry {
            Ok(entry) => (relative(entry.path()), fs::metadata(entry.path())),
            Err(error) => {
                let path = relative(error.path().unwrap_or(dir));
                (path, Err(error.into_io_error().expect("only following links can loop")))
            }
        };
        match metadata {
            Ok(metadata) if metadata.is_file() => {
                listing.paths.push(path);
                listing.total_bytes += metadata.len();
            }
            Ok(_) => {}
            Err(error) => listing.unreadable.push((path, Err(error.to_string()))),
        }
    }
    listing
}

/// The name goes out byte for byte, but for three escapes, which a leading backslash announces.
pub fn checksum_line(digest: &[u8; 32], path: &Path) -> Vec<u8> {
    let name = path.iter().map(|part| part.as_encoded_bytes()).collect::<Vec<_>>().join(&b'/');
    let mut escaped = Vec::new();
    for &byte in &name {
        match byte {
            b'\\' => escaped.extend(br"\\"),
            b'\n' => escaped.extend(br"\n"),
            b'\r' => escaped.extend(br"\r"),
            _ => escaped.push(byte),
        }
    }
    let mark = if escaped == name { "" } else { "\\" };
    let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    [mark.as_bytes(), hex.as_bytes(), b"  ", &escaped, b"\n"].concat()
}
