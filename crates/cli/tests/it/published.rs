//! The files that the repository publishes must match the code.
//! `OFFTAKE_REGENERATE=1 cargo test published` rewrites the generated ones.

use std::fs;

use offtake_core::shape::Shape;
use offtake_testkit::services::repository;

use crate::sandbox;

fn assert_current(path: &str, content: &str) {
    let file = repository().join(path);
    if std::env::var_os("OFFTAKE_REGENERATE").is_some() {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap_or_default() == content,
        "{path} is out of date; see this file's first lines"
    );
}

#[test]
fn avro_schemas() {
    for (name, shape) in [("Kinesis", offtake_kinesis::SHAPE), ("Bytes", Shape::Payload)] {
        assert_current(
            &format!("schemas/{name}Envelope.avsc"),
            &format!("{:#}\n", offtake_format::envelope_schema(shape)),
        );
    }
}

#[tokio::test]
async fn config_reference_and_schema() {
    assert_current("docs/reference.md", &sandbox().run(&["reference"]).await.success().stdout());
    assert_current(
        "schemas/connector.schema.json",
        &sandbox().run(&["reference", "--json-schema"]).await.success().stdout(),
    );
}

#[tokio::test]
async fn every_example_is_valid() {
    let worker = repository().join("connectors/kafka/examples/worker.properties");
    let folders = fs::read_dir(repository().join("connectors"))
        .unwrap()
        .filter_map(|connector| fs::read_dir(connector.unwrap().path().join("examples")).ok());
    let examples: Vec<_> = folders
        .flatten()
        .map(|example| example.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind != "sql" && kind != "avsc"))
        .collect();
    assert!(examples.len() >= 4);
    let schema = fs::read(repository().join("connectors/kinesis/examples/order.avsc")).unwrap();
    for example in examples {
        let sandbox = sandbox();
        sandbox.write("order.avsc", &schema);
        let exit = sandbox
            .run(&["validate", worker.to_str().unwrap(), example.to_str().unwrap()])
            .await
            .success();
        assert!(exit.stderr.lines().all(|line| line.starts_with("note: ")), "{}", exit.stderr);
    }
}

#[test]
fn the_readme_shows_the_typed_example_as_it_is() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    assert!(read("README.md").contains(&read("connectors/kinesis/examples/typed-orders.json")));
}
