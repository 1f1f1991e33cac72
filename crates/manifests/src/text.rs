//! Reads a file as text, whichever editor or shell wrote it.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::InputError;

/// Enough of a file to tell its encoding.
const SNIFF: u64 = 4096;

pub fn read_file(path: &Path, most_mib: u64) -> Result<String, InputError> {
    let name = path.display().to_string();
    let failed = |error| InputError::new(&name, None, format_args!("cannot be read: {error}"));
    let file = std::fs::File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    read(&name, file, size, most_mib)
}

/// `size` is zero where it is not known.
pub fn read(name: &str, mut source: impl Read, size: u64, most_mib: u64) -> Result<String, InputError> {
    let most = most_mib << 20;
    let refuse = |cause: String| InputError::new(name, None, cause);
    let too_large = || refuse(format!("it is larger than the limit of {most_mib} MiB; split it"));
    if size > most {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let mut read_up_to = |bytes: &mut Vec<u8>, count| {
        source.by_ref().take(count).read_to_end(bytes).map_err(|error| refuse(format!("cannot be read: {error}")))
    };
    read_up_to(&mut bytes, SNIFF)?;
    let (encoding, mark) = sniff(&bytes).ok_or_else(|| refuse("it is not a text file".into()))?;
    read_up_to(&mut bytes, most)?;
    if bytes.len() as u64 > most {
        return Err(too_large());
    }
    bytes.drain(..mark);
    if encoding != UTF_8 {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        return text.map(Into::into).ok_or_else(|| refuse("it is cut off or damaged: not valid UTF-16".into()));
    }
    // What is not UTF-8 is most likely from an older Windows program.
    let text =
        String::from_utf8(bytes).unwrap_or_else(|e| WINDOWS_1252.decode_without_bom_handling(e.as_bytes()).0.into());
    // Files that were joined keep their marks.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n") } else { text })
}

/// The encoding, and the length of its byte order mark.
fn sniff(start: &[u8]) -> Option<(&'static Encoding, usize)> {
    match start {
        [0xFF, 0xFE, 0, 0, ..] => None,
        _ if Encoding::for_bom(start).is_some() => Encoding::for_bom(start),
        [1..=127, 0, 1..=127, 0, ..] => Some((UTF_16LE, 0)),
        [0, 1..=127, 0, 1..=127, ..] => Some((UTF_16BE, 0)),
        _ => (!start.contains(&0)).then_some((UTF_8, 0)),
    }
}
