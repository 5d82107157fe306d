//! Java's `.properties` syntax, over text that is already decoded. The crates for it choose the
//! encoding themselves and mishandle surrogate pairs.

/// The entries in file order, repeats included. Errors name the line and never quote it.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(is_blank)).zip(1..);
    let mut entries = Vec::new();
    while let Some((first, number)) = lines.next() {
        // A lone backslash continues nothing, so a comment may still follow it.
        if matches!(first, "" | "\\") || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        let mut piece = first;
        while continues(piece) {
            line.pop();
            piece = lines.next().map_or("", |(next, _)| next);
            line.push_str(piece);
        }
        let (key, value) = split(&line);
        let entry = unescape(key).zip(unescape(value));
        entries.push(entry.ok_or_else(|| {
            format!(
                "line {number}: \\u must be followed by four hex digits; write a backslash as \\\\"
            )
        })?);
    }
    Ok(entries)
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c')
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, value.trim_start_matches(is_blank))
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match (c, if c == '\\' { chars.next() } else { None }) {
            (_, Some('u')) => {
                let digit = |unit: u32, _| Some(unit * 16 + chars.next()?.to_digit(16)?);
                units.push(u16::try_from((0..4).try_fold(0, digit)?).ok()?);
                continue;
            }
            (_, Some('t')) => '\t',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('f')) => '\x0c',
            (_, Some(other)) | (other, None) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_what_java_reads() {
        let text = "# note \\\n a = b \r\n! note\rc:d\ne f\ng\nlong=one,\\\r\n   two\nk\\ \\=y==\\t\\ud83d\\ude00\\\\\n";
        let expected = [
            ("a", "b "),
            ("c", "d"),
            ("e", "f"),
            ("g", ""),
            ("long", "one,two"),
            ("k =y", "=\t😀\\"),
        ];
        assert_eq!(parse(text).unwrap(), expected.map(|(k, v)| (k.to_owned(), v.to_owned())));
    }

    #[test]
    fn a_windows_path_gets_advice() {
        assert!(parse("\npath=C:\\users").unwrap_err().starts_with("line 2: \\u"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn escaped_text_comes_back(key in ".+", value in ".*") {
            let escape = |text: &str| text.encode_utf16().map(|u| format!("\\u{u:04x}")).collect::<String>();
            prop_assert_eq!(parse(&format!("{}={}", escape(&key), escape(&value))), Ok(vec![(key, value)]));
        }

        #[test]
        fn any_text_gives_entries_or_a_line_number(text in "[\\\\u0-9a=: \r\n#é]*") {
            prop_assert!(parse(&text).err().is_none_or(|error| error.starts_with("line ")));
        }
    }
}
