use offtake_core::shape::Shape;
use offtake_core::{Header, Medium, Record};

use crate::encode;
use crate::sample::{STRUCTS, encoder, record};

/// The key, the value and the number of headers.
fn convert(
    config: &[(&str, &str)],
    shape: Shape,
    record: &Record,
) -> Result<(Option<String>, String, usize), String> {
    let worker = [
        ("key.converter", "StringConverter"),
        ("value.converter", "JsonConverter"),
        ("value.converter.schemas.enable", "false"),
    ];
    let messages = encode(&*encoder(config, &worker, shape, Medium::Kafka)?, record)?;
    let message = &messages.list[0];
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok((
        messages.key(message).map(text),
        text(messages.value(message).unwrap()),
        message.headers(&record.headers).count(),
    ))
}

fn attributed(name: &str) -> Record {
    Record {
        key: None,
        headers: vec![Header { name: name.into(), value: "eu".into() }],
        ..record(b"hi")
    }
}

#[test]
fn a_struct_keeps_its_schemas_field_order() {
    let (key, value, _) = convert(&[], STRUCTS, &record(b"hi")).unwrap();
    assert_eq!(key.unwrap(), "Struct{partitionKey=key-1}");
    assert!(value.starts_with(r#"{"sequenceNumber":"4967"#));
    assert!(value.ends_with(r#""approximateArrivalTimestamp":1787208784705,"data":"aGk=","partitionKey":"key-1","shardId":"shardId-000000000000","streamName":"my-stream"}"#));
}

#[test]
fn a_connectors_own_converter_inherits_no_setting() {
    let config = [("key.converter", "JsonConverter"), ("value.converter", "JsonConverter")];
    let (key, value, _) = convert(&config, Shape::Payload, &attributed("region")).unwrap();
    assert_eq!(key.unwrap(), r#"{"schema":{"type":"string","optional":true},"payload":null}"#);
    assert_eq!(value, r#"{"schema":{"type":"bytes","optional":false},"payload":"aGk="}"#);
}

#[test]
fn attributes_become_a_struct_or_headers() {
    let record = attributed("region");
    assert_eq!(
        convert(&[], Shape::PayloadOrAttributes, &record),
        Ok((None, r#"{"message":"aGk=","region":"eu"}"#.into(), 0))
    );
    assert_eq!(
        convert(&[("value.converter", "ByteArrayConverter")], Shape::Payload, &record),
        Ok((None, "hi".into(), 1))
    );
}

#[test]
fn what_connect_cannot_convert_is_refused_with_the_way_out() {
    let bytes = [("value.converter", "ByteArrayConverter")];
    assert!(convert(&bytes, STRUCTS, &record(b"")).unwrap_err().contains("output.payload=bytes"));
    assert!(
        convert(&bytes, Shape::PayloadOrAttributes, &attributed("a"))
            .unwrap_err()
            .contains("kafka.record.headers=true")
    );
    assert!(
        convert(&[], Shape::PayloadOrAttributes, &attributed("message"))
            .unwrap_err()
            .contains("collides")
    );
}
