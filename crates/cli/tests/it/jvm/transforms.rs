//! Where transforms go beyond Connect, or are refused.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders;
use offtake_testkit::process::NOWHERE;
use serde_json::{Value, json};

use super::worker::JSON_CONVERTERS;
use crate::{TO_KAFKA, with_kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn documents_are_routed_and_a_filtered_record_still_moves_the_offset() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put("k", &orders::payload(1)).await;
    let connector = |transforms: &str| {
        stream.connector(json!({
            "kafka.topic": "unused",
            "output.value.field": "data",
            "transforms": transforms,
            "transforms.route.type": "RegexRouter",
            "transforms.route.regex": "unused",
            "transforms.route.replacement": topic.name,
            "transforms.shard.type": "HeaderFrom$Value",
            "transforms.shard.fields": "shardId",
            "transforms.shard.headers": "shard",
            "transforms.shard.operation": "copy",
            "transforms.drop.type": "Filter",
        }))
    };
    let sandbox = with_kafka(json!({}), &topic, "");
    sandbox.write_json("c.json", &connector("route,shard"));
    sandbox.catch_up(TO_KAFKA).await.success();
    let filtered = stream.put("k", &orders::payload(2)).await;
    sandbox.write_json("c.json", &connector("route,drop"));
    sandbox.catch_up(TO_KAFKA).await.success();

    let [message] = topic.read().await.try_into().unwrap();
    assert_eq!((message.key, message.value), (Some("k".into()), Some(orders::payload(1))));
    assert_eq!(message.headers, [("shard".into(), Some("shardId-000000000000".into()))]);
    assert_eq!(sandbox.offsets().await[0]["value"]["sequenceNumber"], filtered);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_record_that_a_transform_cannot_take_is_named_and_not_passed() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    let good = stream.put("1", b"{}").await;
    let bad = stream.put("private", b"{}").await;
    let cast = json!({"transforms": "n", "transforms.n.type": "Cast$Key", "transforms.n.spec": "partitionKey:int8"});
    let sandbox = with_kafka(stream.connector(cast), &topic, JSON_CONVERTERS);
    let exit = sandbox.catch_up(TO_KAFKA).await;
    let exit =
        exit.failure(1, &[&bad, "transform n: partitionKey: this string cannot become int8"]);
    assert!(!exit.stderr.contains("private"));
    assert_eq!(topic.count().await, 1);
    assert_eq!(sandbox.offsets().await[0]["value"]["sequenceNumber"], good);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_route_to_an_impossible_topic_fails_the_task_and_commits_nothing() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put("k", b"{}").await;
    for (name, cause) in [
        ("$1", "cannot be a topic's name"),
        ("a\0", "cannot be a topic's name"),
        ("a/b", "topic a/b"),
    ] {
        let route = json!({
            "transforms": "r",
            "transforms.r.type": "RegexRouter",
            "transforms.r.regex": "().*",
            "transforms.r.replacement": name,
        });
        let sandbox = with_kafka(stream.connector(route), &topic, "");
        sandbox.catch_up(TO_KAFKA).await.failure(1, &[cause]);
        assert_eq!(sandbox.offsets().await, [] as [Value; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transform_that_cannot_be_honoured_is_refused_with_the_way_out() {
    let topic = Topic { servers: NOWHERE.into(), name: "t".into(), partitions: 1 };
    let stream = Stream::existing(&format!("http://{NOWHERE}"), "s");
    let hoist = "type=HoistField$Value field=f";
    for (settings, more, cause) in [
        (
            "type=com.example.Mine",
            "",
            "expected one of org.apache.kafka.connect.transforms.Cast$Key, ",
        ),
        ("field=f", "", "transforms.a.type: is required"),
        ("type=HoistField$Value feild=f", "", "did you mean field?"),
        ("type=Cast$Value spec=a:int8,bytes", "", "the types are int8, "),
        ("type=RegexRouter regex=( replacement=b", "", "a Java regular expression"),
        ("type=RegexRouter regex=a replacement=$1", "", "names a group"),
        ("type=TimestampRouter timestamp.format=ddTHH", "", "SimpleDateFormat"),
        ("type=TimestampConverter$Key target.type=string", "", "transforms.a.format: is required"),
        ("type=InsertField$Value offset.field=o", "", "Only a sink's records"),
        ("type=ExtractField$Key field=`a field.syntax.version=V2", "", "backticks"),
        ("type=Filter predicate=p", "", "a name that `predicates` lists"),
        ("type=Filter negate=true", "", "needs a predicate"),
        ("type=Filter", "transforms=a,a", "each name once"),
        (hoist, "output.format=json", "needs a value.converter and no output.* keys"),
        (hoist, "destination.type=stdout", "Transforms apply only to Kafka"),
    ] {
        let pairs = settings.split(' ').map(|pair| format!("transforms.a.{pair}"));
        let pairs = ["transforms=a".to_owned(), more.into()].into_iter().chain(pairs);
        let config: Value = pairs
            .filter_map(|pair| pair.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned())))
            .collect();
        let sandbox = with_kafka(stream.connector(config), &topic, JSON_CONVERTERS);
        let exit = sandbox.run(&["validate", "w.properties", "c.json"]).await;
        let report = exit.stdout() + &exit.stderr;
        assert!(exit.code == Some(2) && report.contains(cause), "{settings}: {report}");
    }
}
