//! Reads a file as text: UTF-8, or UTF-16 with a byte order mark.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{DecoderResult, UTF_8};

use crate::InputError;

/// Text is decoded in pieces of this many bytes, so that a large dump is in memory only once.
const PIECE: usize = 64 << 10;

pub fn read_file(path: &Path, most_mib: u64) -> Result<String, InputError> {
    let name = path.display().to_string();
    let failed = |error| InputError::new(&name, None, format_args!("cannot be read: {error}"));
    let file = std::fs::File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    read(&name, file, size, most_mib)
}

/// `size` is zero where it is not known.
pub fn read(name: &str, source: impl Read, size: u64, most_mib: u64) -> Result<String, InputError> {
    let most = most_mib << 20;
    let refuse = |cause: &str| InputError::new(name, None, cause);
    let too_large = || refuse(&format!("it is larger than the limit of {most_mib} MiB; split it"));
    if size > most {
        return Err(too_large());
    }
    let mut source = BufReader::with_capacity(PIECE, source);
    // This decoder follows a byte order mark by itself.
    let mut decoder = UTF_8.new_decoder();
    let (mut text, mut piece, mut total) = (String::with_capacity(size as usize), String::with_capacity(PIECE), 0);
    loop {
        let bytes = source.fill_buf().map_err(|error| refuse(&format!("cannot be read: {error}")))?;
        let is_last = bytes.is_empty();
        piece.clear();
        let (outcome, count) = decoder.decode_to_string_without_replacement(bytes, &mut piece, is_last);
        source.consume(count);
        total += count as u64;
        if total > most {
            return Err(too_large());
        }
        if piece.contains('\0') {
            return Err(refuse("it is not a text file, or it is UTF-16 without a byte order mark; save it as UTF-8"));
        }
        text.push_str(&piece);
        match outcome {
            DecoderResult::Malformed(..) => {
                let cause = format!("it is not valid {}; save the file as UTF-8", decoder.encoding().name());
                return Err(InputError::new(name, Some(text.matches('\n').count() + 1), cause));
            }
            DecoderResult::InputEmpty if is_last => break,
            DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
        }
    }
    // Files that were joined keep their marks.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n") } else { text })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_may_straddle_two_pieces() {
        let text = "€a𝄞".repeat(PIECE);
        let wide: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [format!("\u{feff}{text}").as_bytes(), &wide] {
            assert!(read("in", bytes, 0, 1).unwrap() == text);
        }
    }

    #[test]
    fn input_without_an_end_stops_at_the_limit() {
        let error = read("in", std::io::repeat(b'a'), 0, 1).unwrap_err();
        assert_eq!(error.to_string(), "in: it is larger than the limit of 1 MiB; split it");
    }
}
