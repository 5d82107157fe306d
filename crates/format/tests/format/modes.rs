use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_core::shape::Shape;
use offtake_core::{Header, Medium, Record};
use offtake_format::MAX_DEPTH;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::encode;
use crate::sample::{STRUCTS, encoder, record};

const FIELD: (&str, &str) = ("output.value.field", "data");
const EVERY_MEMBER: [(&str, &str); 4] = [
    ("output.key", "true"),
    ("output.headers", "true"),
    ("output.sourcePartition", "true"),
    ("output.sourceOffset", "true"),
];

fn text(config: &[(&str, &str)], medium: Medium, payload: &[u8]) -> Result<String, String> {
    let messages = encode(&*encoder(config, &[], STRUCTS, medium)?, &record(payload))?;
    Ok(String::from_utf8_lossy(messages.values().next().unwrap()).into())
}

#[test]
fn each_switch_adds_or_removes_exactly_its_member() {
    let members =
        ["topic", "timestamp", "key", "value", "headers", "sourcePartition", "sourceOffset"];
    let keys = members.map(|member| format!("output.{member}"));
    for switches in 0..1 << members.len() {
        let is_on = |index: &usize| switches >> index & 1 == 1;
        let config: Vec<_> = (0..keys.len())
            .map(|i| (keys[i].as_str(), if is_on(&i) { "true" } else { "false" }))
            .collect();
        let envelope: Value =
            serde_json::from_str(&text(&config, Medium::Stream, b"x").unwrap()).unwrap();
        assert!(
            envelope
                .as_object()
                .unwrap()
                .keys()
                .eq((0..members.len()).filter(is_on).map(|i| members[i]))
        );
    }
}

#[test]
fn decoding_keeps_numbers_order_and_escapes() {
    let payload = "{\"z\": 1.10,\r\n \"a\": 123456789012345678901234567890e400, \"z\": \"\\u00e9\\n\\ud800\"}\n";
    assert_eq!(text(&[FIELD], Medium::Kafka, payload.as_bytes()).unwrap(), payload);
    let one_line = payload.replace(['\r', '\n'], "");
    assert_eq!(text(&[FIELD], Medium::Stream, payload.as_bytes()).unwrap(), one_line);
    let merged =
        text(&[("output.value.merge", "data")], Medium::Stream, payload.as_bytes()).unwrap();
    assert!(
        merged.contains(&format!(r#""value":{{"data":{one_line},"partitionKey":"key-1","#)),
        "{merged}"
    );
}

#[test]
fn a_payload_that_is_not_json_is_unfit_unless_taken_as_text_or_bytes() {
    for payload in [&b""[..], b"hello", b"{} {}", b"{\"a\":1", b"1,\"b\":2", b"\"a\nb\""] {
        assert!(
            text(&[FIELD], Medium::Stream, payload).unwrap_err().contains("output.payload=text")
        );
    }
    assert!(text(&[FIELD], Medium::Stream, b"\"\xff\"").unwrap_err().contains("not UTF-8"));
    assert_eq!(
        text(&[FIELD, ("output.payload", "text")], Medium::Stream, b"a\n\"b").unwrap(),
        r#""a\n\"b""#
    );
    assert_eq!(
        text(&[FIELD, ("output.payload", "bytes")], Medium::Kafka, b"a\n\"b").unwrap(),
        "a\n\"b"
    );
}

#[test]
fn nesting_is_limited_and_brackets_in_strings_do_not_count() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(text(&[FIELD], Medium::Stream, nested(MAX_DEPTH).as_bytes()).is_ok());
    assert!(
        text(&[FIELD], Medium::Stream, format!("\"\\\"{}\"", "[".repeat(999)).as_bytes()).is_ok()
    );
    for depth in [MAX_DEPTH + 1, 500_000] {
        assert!(
            text(&[FIELD], Medium::Stream, nested(depth).as_bytes())
                .unwrap_err()
                .contains("limit of 256")
        );
    }
}

#[test]
fn contradictory_settings_are_refused() {
    let avro = [("output.format", "avro"), ("output.value.schema", "test.KinesisValue")];
    let cases: [(&[_], _); 8] = [
        (&[FIELD, ("output.value.merge", "data")], "cannot be combined with output.value.field"),
        (&[avro[0], avro[1], FIELD], "cannot be combined with output.format=avro"),
        (&[("output.value.field", "")], "expected \"data\""),
        (&[avro[0]], "output.value.schema: is required"),
        (&[avro[0], avro[1], ("output.key", "true")], "output.key.schema: is required"),
        (&[avro[0], ("output.value.schema", "bytes")], "expected test.KinesisValue"),
        (&[FIELD, ("output.payload", "bytes")], "expected json or text"),
        (
            &[FIELD, ("value.converter", "JsonConverter")],
            "cannot be combined with output.value.field",
        ),
    ];
    for (config, expected) in cases {
        let errors = text(config, Medium::Stream, b"1").unwrap_err();
        assert!(errors.contains(expected), "{errors}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn json_and_avro_envelopes_give_the_record_back(
        payload in prop::collection::vec(any::<u8>(), 0..400),
        key in prop::option::of("(?s).{0,20}"),
        header in ("(?s).{0,9}", "(?s).{0,9}"),
        timestamp in any::<Option<i64>>(),
    ) {
        let headers = vec![Header { name: header.0.clone(), value: header.1.clone().into() }];
        let record = Record { key: key.clone(), timestamp, headers, ..record(&payload) };
        let avro = [("output.format", "avro"), ("output.value.schema", "bytes"), ("output.key.schema", "string")];
        let forms = [
            (&[][..], json!({&header.0: header.1})),
            (&avro, json!([{"key": header.0, "value": BASE64_STANDARD.encode(&header.1)}])),
        ];
        for (format, headers) in forms {
            let encoder = encoder(&[&EVERY_MEMBER, format].concat(), &[], Shape::Payload, Medium::Kafka).unwrap();
            let shown = encoder.display(encode(&*encoder, &record).unwrap().values().next().unwrap());
            prop_assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), json!({
                "topic": "orders", "timestamp": timestamp, "key": key, "value": BASE64_STANDARD.encode(&payload), "headers": headers,
                "sourcePartition": {"shardId": "shardId-000000000000"},
                "sourceOffset": {"sequenceNumber": record.position.to_string()},
            }));
        }
    }

    #[test]
    fn a_merged_line_is_json_exactly_when_the_payload_is(payload in "[\\[\\]{}\",:0-9a\\\\ \n]{0,8}") {
        let line = text(&[("output.value.merge", "data")], Medium::Stream, payload.as_bytes());
        let data = line.ok().map(|line| serde_json::from_str::<Value>(line.lines().next().unwrap()).unwrap()["value"]["data"].take());
        prop_assert_eq!(data, serde_json::from_str::<Value>(&payload).ok());
    }
}
