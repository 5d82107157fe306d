//! CSV rows, each of which ends in its weight: 1 or -1.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

/// Removes a last row that a crash cut short. A quoted field may hold line breaks, so only reading
/// from the start tells where that row begins.
pub fn repair(file: &mut File) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, &*file);
    let (mut line, mut read, mut whole, mut in_quotes) = (Vec::new(), 0, 0, false);
    while reader.read_until(b'\n', &mut line)? > 0 {
        // The first line may be a header that the file's owner put there.
        let may_be_header = read == 0 && !line.starts_with(b"{") && str::from_utf8(&line).is_ok();
        read += line.len() as u64;
        for quote in memchr::memchr_iter(b'"', &line) {
            // Taking a stray quote for the start of a field would cut off all that follows it.
            if !in_quotes && line[..quote].last().is_some_and(u8::is_ascii_alphanumeric) {
                return Err(not_ours());
            }
            in_quotes = !in_quotes;
        }
        if line.ends_with(b"\n") && !in_quotes {
            if !line.ends_with(b"1\n") && !may_be_header {
                return Err(not_ours());
            }
            whole = read;
        } else if whole == 0 && line.starts_with(crate::container::MAGIC) {
            return Err(not_ours());
        }
        line.clear();
    }
    file.set_len(whole)
}

fn not_ours() -> io::Error {
    io::Error::other("it holds something other than CSV rows with a weight; choose another path")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repaired(content: &[u8]) -> (io::Result<()>, Vec<u8>) {
        let scratch = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&scratch, content).unwrap();
        let outcome = repair(&mut File::options().read(true).append(true).open(&scratch).unwrap());
        (outcome, std::fs::read(&scratch).unwrap())
    }

    #[test]
    fn a_row_cut_anywhere_is_removed() {
        let row = b"1,\"a \"\"b\"\",1\nc\",12,-1\n";
        for kept in [&b""[..], b"id,note,n,weight\n", row] {
            for cut in 0..row.len() {
                let (outcome, content) = repaired(&[kept, &row[..cut]].concat());
                assert_eq!((outcome.ok(), &content[..]), (Some(()), kept), "cut at {cut}");
            }
        }
    }

    #[test]
    fn another_kind_of_file_is_refused_and_left_alone() {
        for other in [&b"{\"a\":1}\n"[..], b"my\nnotes\nhere", b"Obj\x01\x04", b"5\" disk,1\nb,1\n"]
        {
            let (outcome, content) = repaired(other);
            assert!(outcome.is_err() && content == other);
        }
    }
}
