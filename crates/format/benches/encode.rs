//! Each output mode, beside the same bytes built through a `serde_json` or Avro value tree.

use std::hint::black_box;

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use offtake_core::{Medium, Messages, Partition, Record};
use serde_json::{Value, json};

#[path = "../tests/format/sample.rs"]
mod sample;

const BATCH: usize = 500;

fn order(id: usize) -> Vec<u8> {
    let mut order = json!({
        "id": id, "event": "order_placed", "amount": 99.95, "currency": "EUR", "paid": true,
        "customer": {"id": "c-20931", "country": "NL"},
        "items": [{"sku": "A-1001", "quantity": 2}, {"sku": "B-2044", "quantity": 1}],
        "note": "",
    });
    order["note"] = "x".repeat(256 - order.to_string().len()).into();
    order.to_string().into_bytes()
}

fn json_tree(partition: &Partition, record: &Record, data: Value) -> Value {
    let mut envelope = json!({
        "topic": sample::TOPIC,
        "timestamp": record.timestamp,
        "value": {
            "data": null,
            "partitionKey": record.key,
            "sequenceNumber": record.position.to_string(),
            "shardId": partition.id,
            "streamName": partition.stream,
            "approximateArrivalTimestamp": record.timestamp,
        },
    });
    // `json!` would copy it.
    envelope["value"]["data"] = data;
    envelope
}

fn avro_tree(partition: &Partition, record: &Record) -> Avro {
    let some = |name: &str, value| (name.to_owned(), Avro::Union(1, Box::new(value)));
    let none = |name: &str| (name.to_owned(), Avro::Union(0, Box::new(Avro::Null)));
    let timestamp = record.timestamp.unwrap();
    let value = Avro::Record(vec![
        some("sequenceNumber", Avro::String(record.position.to_string())),
        some("approximateArrivalTimestamp", Avro::TimestampMillis(timestamp)),
        some("data", Avro::Bytes(record.payload.to_vec())),
        some("partitionKey", Avro::String(record.key.clone().unwrap())),
        some("shardId", Avro::String(partition.id.clone())),
        some("streamName", Avro::String(partition.stream.clone())),
    ]);
    Avro::Record(vec![
        some("topic", Avro::String(sample::TOPIC.into())),
        some("timestamp", Avro::Long(timestamp)),
        none("key"),
        some("value", value),
        none("headers"),
        none("sourcePartition"),
        none("sourceOffset"),
    ])
}

fn compare(
    criterion: &mut Criterion,
    mode: &str,
    config: &[(&str, &str)],
    tree: impl Fn(&Partition, &Record, &mut Vec<u8>),
) {
    let partition = sample::shard();
    let records: Vec<_> = (0..BATCH).map(|id| sample::record(&order(id))).collect();
    let encoder = sample::encoder(config, &[], sample::STRUCTS, Medium::Stream).unwrap();
    let direct = || {
        let mut out =
            Messages { bytes: Vec::with_capacity(BATCH * 700), list: Vec::with_capacity(BATCH) };
        for (index, record) in records.iter().enumerate() {
            encoder.encode(&partition, black_box(record), index, &mut out).unwrap();
        }
        out.bytes
    };
    let through_tree = || {
        let mut out = Vec::with_capacity(BATCH * 700);
        records.iter().for_each(|record| tree(&partition, black_box(record), &mut out));
        out
    };
    assert!(direct() == through_tree(), "{mode}: the two ways must give the same bytes");
    let mut group = criterion.benchmark_group(mode);
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("direct", |bencher| bencher.iter(direct));
    group.bench_function("tree", |bencher| bencher.iter(through_tree));
}

fn modes(criterion: &mut Criterion) {
    let parse = |record: &Record| serde_json::from_slice::<Value>(&record.payload).unwrap();
    compare(criterion, "default", &[], |partition, record, out| {
        let data = BASE64_STANDARD.encode(&record.payload).into();
        serde_json::to_writer(out, &json_tree(partition, record, data)).unwrap();
    });
    compare(criterion, "field", &[("output.value.field", "data")], |_, record, out| {
        serde_json::to_writer(out, &parse(record)).unwrap();
    });
    compare(criterion, "merge", &[("output.value.merge", "data")], |partition, record, out| {
        serde_json::to_writer(out, &json_tree(partition, record, parse(record))).unwrap();
    });
    let schema = Schema::parse(offtake_format::envelope_schema(sample::STRUCTS)).unwrap();
    // Validation is off, which favours the tree.
    let writer = GenericDatumWriter::builder(&schema).validate(false).build().unwrap();
    let config = [("output.format", "avro"), ("output.value.schema", "test.KinesisValue")];
    compare(criterion, "avro", &config, |partition, record, out| {
        writer.write_value_ref(out, &avro_tree(partition, record)).unwrap();
    });
}

criterion_group!(benches, modes);
criterion_main!(benches);
