//! From a payload to encoded rows, for each format and setting.

use std::sync::Arc;

use offtake_core::config::{self, Config, Key, Problems};
use offtake_core::shape::Shape;
use offtake_core::{Fields, Medium, Messages, OffsetKey, Partition, Position, Record};
use offtake_format::{Encoder, OutputSpec};

/// Settings are `key=value` pairs between bars, where `in` and `out` stand for the two format keys.
fn plan(medium: Medium, settings: &str) -> Result<Arc<dyn Encoder>, String> {
    let pair = |setting: &str| {
        let (key, value) = setting.split_once('=').unwrap();
        let (side, rest) = key.split_at(key.find('.').unwrap_or(key.len()));
        (format!("{side}put.format{rest}"), value.to_owned())
    };
    let config: Config = settings.split('|').map(pair).collect();
    let mut problems = Problems::default();
    config::check(
        &config,
        &offtake_format::keys::ROWS.iter().collect::<Vec<&Key>>(),
        &mut problems,
    );
    let target = OutputSpec::new(Shape::Payload, medium, "");
    let encoder = offtake_format::plan(&config, &Config::default(), target, &mut problems);
    encoder.filter(|_| !problems.has_errors()).ok_or(problems.to_string())
}

/// `Err` is the config's problem or the record's.
fn encode(
    medium: Medium,
    settings: &str,
    payload: impl AsRef<[u8]>,
) -> Result<Vec<String>, String> {
    encode_with(&*plan(medium, settings)?, medium, payload.as_ref())
}

/// A deleted row of a table is shown behind a minus.
fn encode_with(
    encoder: &dyn Encoder,
    medium: Medium,
    payload: &[u8],
) -> Result<Vec<String>, String> {
    let partition = Partition {
        slot: OffsetKey::Connector,
        stream: String::new(),
        id: String::new(),
        offset_field: String::new(),
        notes: Fields::new(),
    };
    let record = Record::new(payload.to_vec().into(), Position::Index(7));
    let mut out = Messages::default();
    encoder.encode(&partition, &record, 0, &mut out).map_err(|failure| format!("{failure:?}"))?;
    let shown = out.list.iter().zip(out.values()).map(|(message, value)| {
        let sign = if message.is_delete && medium == Medium::Table { "-" } else { "" };
        format!("{sign}{}", str::from_utf8(value).unwrap())
    });
    Ok(shown.collect())
}

#[test]
fn a_table_gets_each_row_as_written() {
    let cases: &[(&str, &str, &[&str])] = &[
        (
            "in=json|in.update_format=raw",
            "\u{feff}{ \"n\": 1.10e0,\r\n \"s\": \"a \\\" \\u00e9\\\\\" } [1]\n",
            &[r#"{"n":1.10e0,"s":"a \" \u00e9\\"}"#, "[1]"],
        ),
        ("in=json|in.update_format=raw", " ", &[]),
        (
            "in=json|in.update_format=raw|in.array=true",
            r#"[{"a":1}, {"a":2}] [] [{"a":3}]"#,
            &[r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3}"#],
        ),
        (
            "in=json",
            r#"{"insert":{"a":2},"delete":{"a":1}}{"insert":null,"delete":[3]}"#,
            &[r#"-{"a":1}"#, r#"{"a":2}"#, "-[3]"],
        ),
        (
            "in=json|in.update_format=debezium",
            r#"{"payload":{"op":"u","before":{"a":1},"after":{"a":2}}}"#,
            &[r#"-{"a":1}"#, r#"{"a":2}"#],
        ),
        ("in=csv", "1,\"a,\"\"b\"\"\nc\",\r\n\n2", &[r#"["1","a,\"b\"\nc",""]"#, r#"["2"]"#]),
        ("in=csv|in.headers=true|in.delimiter=\t", "b\ta\n1\t2", &[r#"["1","2"]"#]),
        (
            "in=csv|in.columns=a,b|in.trim=all|in.comment=#",
            "# note\n 1 , 2 ,3\n4",
            &[r#"{"a":"1","b":"2"}"#, r#"{"a":"4"}"#],
        ),
        ("in=csv|in.quote='|in.escape=\\|in.double_quote=false", r"'a\'b,c'", &[r#"["a'b,c"]"#]),
        ("in=csv|in.quoting=false", r#""a,b""#, &[r#"["\"a","b\""]"#]),
        ("in=raw", "a\nb", &[r#"["a\nb"]"#]),
        (
            "in=raw|in.mode=lines|in.column_name=line",
            "a\r\n\nb",
            &[r#"{"line":"a"}"#, r#"{"line":"b"}"#],
        ),
    ];
    for (settings, payload, rows) in cases {
        assert_eq!(encode(Medium::Table, settings, payload).unwrap(), *rows, "{settings}");
    }
    assert_eq!(encode(Medium::Table, "in=raw", b"\xff\x00").unwrap(), ["[[255,0]]"]);
}

#[test]
fn nothing_of_one_csv_payload_carries_over_to_the_next() {
    let encoder = plan(Medium::Table, "in=csv|in.flexible=false").unwrap();
    let shown = |payload: &str| encode_with(&*encoder, Medium::Table, payload.as_bytes());
    assert!(shown("a,\"open").unwrap_err().contains("ends inside a quoted field"));
    assert!(shown("a,\"open\n").is_err());
    for end in ["", "\n", "\r", "\r\n", "\n\n"] {
        assert_eq!(shown(&format!("a,\"b\n\"{end}")).unwrap(), [r#"["a","b\n"]"#]);
    }
    assert!(shown("1\n2,3\n4").is_err());
    assert_eq!(shown("x,y,z").unwrap(), [r#"["x","y","z"]"#]);
}

#[test]
fn rows_are_written_in_each_output_format() {
    let changes = r#"{"insert":{"a":1,"B":"x;\"y","c":null,"d":""}} {"delete":{"d":[1,2],"a":2}}"#;
    let cases: &[(&str, &str, &[&str])] = &[
        ("in=json", r#"{"delete": {"a": 1}}"#, &[r#"{"delete":{"a":1}}"#]),
        ("in=csv|in.headers=true|out.update_format=raw", "a,b\n1,2", &[r#"{"a":"1","b":"2"}"#]),
        ("in=json|out=csv", changes, &[r#"1,"x;""y",,"",1"#, r#""[1,2]",2,-1"#]),
        ("in=json|out=csv|out.delimiter=;|out.columns=b,a", changes, &[r#""x;""y";1;1"#, ";2;-1"]),
    ];
    for (settings, payload, rows) in cases {
        assert_eq!(encode(Medium::Messages, settings, payload).unwrap(), *rows, "{settings}");
    }
}

#[test]
fn a_bad_payload_or_setting_is_explained_without_quoting_the_payload() {
    let deep = format!(r#"{{"insert":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("in=json", r#"{"insert":{}} {"hunter2"#, "not JSON"),
        ("in=json", r#"{"hunter2":1}"#, "update_format=raw"),
        ("in=json", r#""hunter2""#, "update_format=raw"),
        ("in=json", "{}", "update_format=raw"),
        ("in=json", r#"{"insert":"hunter2"}"#, "must be a JSON object"),
        ("in=json", r#"{"update":{"a":1}}"#, "partial `update`"),
        ("in=json", &deep, "limit of 256"),
        ("in=json|in.update_format=raw", r#"[ {"a":1}]"#, "array=true"),
        ("in=json|in.array=true", r#""hunter2""#, "expected an array"),
        ("in=csv|in.flexible=false", "a,hunter2\nb", "not CSV"),
        ("in=csv|in.headers=true", "1,hunter2", "would skip"),
        ("in=json|out.update_format=raw", r#"{"delete":{}}"#, "deletes a row"),
        ("in=json|out=parquet", r#"{"delete":{"a":1}}"#, "deletes a row"),
        ("in=json|out=parquet", r#"{"insert":{}}"#, "from 1 to 1000 fields"),
        ("in=json|out=parquet|out.columns=a:bigint", r#"{"insert":{"a":"hunter2"}}"#, "a is not a"),
        ("in=json|out=parquet|out.columns=a:date", "", "each alone or with"),
        ("in=json|out.columns=a", "", "csv and parquet only"),
        ("in=json|in.json_flavor=debezium_mysql", "", "not supported"),
        ("out=csv", "", "input.format: is required"),
    ];
    for (settings, payload, cause) in cases {
        let error = encode(Medium::Messages, settings, payload).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{settings}: {error}");
    }
    assert!(encode(Medium::Messages, "in=csv", b"\xff").unwrap_err().contains("not UTF-8"));
    assert!(encode(Medium::Kafka, "in=json|out=parquet", "").unwrap_err().contains("on Kafka"));
    assert!(encode(Medium::Table, "in=json|out=csv", "").unwrap_err().contains("a table"));
}
