//! `offsets.json` beside a long history.

use std::fs;
use std::path::Path;

use futures::future::join_all;
use offtake_core::config::Config;
use offtake_core::{Changes, Checkpoint, Committed, OffsetKey, OffsetStore, Offsets, Result};
use offtake_runtime::state::{StateDir, read_offsets};
use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::process::Process;
use offtake_testkit::{merged, orders};
use serde_json::{Value, json};

use super::bytes_of;
use crate::api::serving;
use crate::kinesis::printing;

const OFFSETS: &str = "offtake-state/offsets.json";

#[tokio::test(flavor = "multi_thread")]
async fn a_save_beside_ten_thousand_closed_shards_writes_only_what_changed() {
    let stream = Stream::local(1).await;
    let sandbox = printing(&stream, json!({}));
    sandbox.write("w.properties", "offset.flush.interval.ms=10");
    let closed = |number| json!({"key": ["old", {"shardId": shard_id(number)}], "value": {"sequenceNumber": "4".repeat(56)}});
    let entries: Vec<_> = (0..10_000).map(closed).collect();
    sandbox.write_json(OFFSETS, &json!({"version": 1, "entries": entries}));
    let commit = async |worker: &mut Process, id| {
        let sequence = stream.put("k", &orders::payload(id)).await;
        worker.until("the commit", async |_| sandbox.read(OFFSETS).contains(&sequence)).await;
        json!({"sequenceNumber": sequence})
    };

    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    commit(&mut worker, 0).await;
    let before = bytes_of(&worker, "wchar");
    commit(&mut worker, 1).await;
    let last = commit(&mut worker, 2).await;
    let written = bytes_of(&worker, "wchar") - before;
    assert!(written < 100_000, "two saves wrote {written} bytes");
    let rows = sandbox.offsets().await;
    assert_eq!((rows.len(), &rows[0]["value"]), (10_001, &last));

    // 0.1.0 parses the file as one document. So it refuses what a crash leaves, and reads the rest.
    worker.kill().await;
    assert!(sandbox.read(OFFSETS).parse::<Value>().is_err());
    let (mut worker, _) = serving(&sandbox, &["w.properties", "c.json"]).await;
    commit(&mut worker, 3).await;
    commit(&mut worker, 4).await;
    assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), [3, 4]);
    assert_eq!(sandbox.read(OFFSETS).parse::<Value>().unwrap()["version"], 1);

    let stopped = merged(stream.connector(json!({})), json!({"initial_state": "STOPPED"}));
    sandbox.write_json("old.json", &stopped);
    let (_worker, rest) = serving(&sandbox, &["old.json"]).await;
    rest.tell("DELETE /connectors/old/offsets").await;
    assert!(sandbox.read(OFFSETS).len() < 5000);
}

fn change(shard: usize, number: Option<usize>) -> Changes {
    let fields = |value: Value| value.as_object().cloned();
    let committed = number.map(|number| Committed {
        checkpoint: Checkpoint { offset: fields(json!({"n": number})), ..Checkpoint::default() },
        ..Committed::default()
    });
    let key = OffsetKey::partition(fields(json!({"shardId": shard_id(shard)})).unwrap());
    Changes::from([(key, committed)])
}

async fn stored(folder: &Path, connector: &str) -> Result<Offsets> {
    read_offsets(folder)?.load(connector).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_save_cut_at_any_byte_counts_whole_or_not_at_all() {
    let (folder, crashed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [path, copy] = [&folder, &crashed].map(|folder| folder.path().join("offsets.json"));
    let state = StateDir::claim(folder.path()).unwrap();
    let store = state.open_offsets(&Config::default()).unwrap();
    let first: Changes = (0..5).flat_map(|shard| change(shard, Some(0))).collect();
    let mut saves = Vec::new();
    for changes in [first, change(0, Some(1)), change(1, None), change(9, Some(2))] {
        store.save("c", &changes).await.unwrap();
        saves.push((fs::read(&path).unwrap().len(), store.load("c").await.unwrap()));
    }
    let bytes = fs::read(&path).unwrap();
    assert_eq!(bytes.split_inclusive(|byte| *byte == b'\n').count(), 4);

    for cut in saves[0].0..=bytes.len() {
        // A line that lacks only its break is whole.
        let (_, expected) = saves.iter().rfind(|(length, _)| *length <= cut + 1).unwrap();
        fs::write(&copy, &bytes[..cut]).unwrap();
        assert_eq!(&stored(crashed.path(), "c").await.unwrap(), expected, "cut at {cut}");
    }

    // A power cut may leave zeros in the last line, and the next worker must not write after them.
    let zeroed = |at: usize| [&bytes[..at], &[0; 9], &bytes[at + 9..]].concat();
    fs::write(&copy, zeroed(saves[2].0)).unwrap();
    let next = StateDir::claim(crashed.path()).unwrap();
    let store = next.open_offsets(&Config::default()).unwrap();
    assert_eq!(store.load("c").await.unwrap(), saves[2].1);
    store.save("c", &change(9, Some(2))).await.unwrap();
    assert_eq!(stored(crashed.path(), "c").await.unwrap(), saves[3].1);

    let newer = [&bytes[..], b"{\"version\":2}\n"].concat();
    for (content, complaint) in [(zeroed(saves[0].0), "damaged (at line 2)"), (newer, "version 2")]
    {
        fs::write(&copy, content).unwrap();
        let error = stored(crashed.path(), "c").await.unwrap_err();
        assert!(error.message.contains(complaint), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_hundred_connectors_share_a_file_that_stays_within_twice_its_entries() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("offsets.json");
    let state = StateDir::claim(folder.path()).unwrap();
    let store = state.open_offsets(&Config::default()).unwrap();
    let mut largest = 0;
    for round in 0..6 {
        // Each closes a shard and opens the next.
        let changes =
            change(round, None).into_iter().chain(change(round + 1, Some(round))).collect();
        let save = async |number| store.save(&format!("c{number}"), &changes).await.unwrap();
        join_all((0..300).map(save)).await;
        largest = largest.max(fs::metadata(&path).unwrap().len());
    }
    let rows = read_offsets(folder.path()).unwrap().rows().unwrap();
    assert_eq!((rows.len(), rows.iter().all(|row| row.value["n"] == 5)), (300, true));

    fs::remove_file(&path).unwrap();
    store.save("c0", &change(6, Some(6))).await.unwrap();
    assert_eq!(read_offsets(folder.path()).unwrap().rows().unwrap().len(), 300);
    assert!(largest <= 2 * fs::metadata(&path).unwrap().len());
}
