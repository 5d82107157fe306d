//! The keys that validation lists, and what it says of each.

use std::collections::{BTreeMap, BTreeSet};

use offtake_testkit::kinesis::CLASS;
use offtake_testkit::merged;
use offtake_testkit::rest::Rest;
use serde_json::{Value, json};

const TRANSFORMS: &str = "org.apache.kafka.connect.transforms";

/// What the JVM says that we do not. We may list further keys.
pub async fn differences(ours: &Rest, theirs: &Rest, config: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let plugins = json!({
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "transforms": "route", "transforms.route.type": format!("{TRANSFORMS}.RegexRouter"),
        "transforms.route.regex": ".*", "transforms.route.replacement": "t",
        "transforms.route.predicate": "has",
        "predicates": "has", "predicates.has.name": "h",
        "predicates.has.type": format!("{TRANSFORMS}.predicates.HasHeaderKey"),
        "producer.override.compression.type": "lz4",
    });
    let line = format!("PUT /connector-plugins/{CLASS}/config/validate");
    for more in [
        json!({}),
        json!({"name": "", "kinesis.stream": null, "tasks.max": "0", "errors.tolerance": "some"}),
        json!({"transforms.route.type": "com.example.Unwrap"}),
        json!({"transforms.route.replacement": null, "predicates.has.name": null}),
        json!({"value.converter.schemas.enable": "maybe"}),
        json!({"key.converter": "com.example.Converter"}),
    ] {
        let config =
            [json!({"name": "x"}), plugins.clone(), more].into_iter().fold(config.clone(), merged);
        let (ours, theirs) =
            (ours.ok(&line, config.clone()).await, theirs.ok(&line, config.clone()).await);
        compare_reports(&ours, &theirs, &config, &mut found);
    }

    let list = "/connector-plugins?connectorsOnly=false";
    let our_plugins = ours.get(list).await;
    let identity = |plugin: &Value| (plugin["class"].clone(), plugin["type"].clone());
    for plugin in theirs.get(list).await.as_array().unwrap() {
        let class = plugin["class"].as_str().unwrap();
        // These only stand in for a service on the JVM's side of other tests.
        if class.starts_with("offtake.test.") {
            continue;
        }
        if !our_plugins.as_array().unwrap().iter().any(|own| identity(own) == identity(plugin)) {
            found.insert(format!("{class} is no {}", plugin["type"]));
            continue;
        }
        let path = format!("/connector-plugins/{class}/config");
        let (ours, theirs) = (ours.get(&path).await, theirs.get(&path).await);
        let ours = by_name(&ours, "/name");
        for (name, theirs) in by_name(&theirs, "/name") {
            compare_definitions(name, ours.get(name).copied(), theirs, &mut found);
        }
    }
    found
}

fn by_name<'a>(list: &'a Value, name: &str) -> BTreeMap<&'a str, &'a Value> {
    let named = |item: &'a Value| (item.pointer(name).unwrap().as_str().unwrap(), item);
    list.as_array().unwrap().iter().map(named).collect()
}

fn compare_reports(ours: &Value, theirs: &Value, config: &Value, found: &mut BTreeSet<String>) {
    let [ours, theirs] =
        [ours, theirs].map(|report| by_name(&report["configs"], "/definition/name"));
    let is_wrong = |entry: &Value| entry["value"]["errors"][0].is_string();
    for (name, _) in ours.iter().filter(|(_, entry)| is_wrong(entry)) {
        if !theirs.get(name).is_some_and(|entry| is_wrong(entry)) {
            found.insert(format!("{name}: only we find an error"));
        }
    }
    for (name, theirs) in theirs {
        let ours = ours.get(name);
        compare_definitions(name, ours.map(|own| &own["definition"]), &theirs["definition"], found);
        let Some(ours) = ours else { continue };
        // A plugin's own keys have no group there, or one of the plugin's choice.
        let group = &theirs["definition"]["group"];
        if group.is_string()
            && !name.starts_with("value.converter.")
            && *group != ours["definition"]["group"]
        {
            found.insert(format!("{name}: group"));
        }
        if is_wrong(theirs) && !is_wrong(ours) {
            found.insert(format!("{name}: only the JVM finds an error"));
        }
        let (our_value, their_value) = (&ours["value"], &theirs["value"]);
        if !config[name].is_null()
            && !is_wrong(theirs)
            && our_value["value"] != their_value["value"]
        {
            found.insert(format!("{name}: value"));
        }
        let offered = our_value["recommended_values"].as_array().unwrap();
        let mut classes = their_value["recommended_values"].as_array().unwrap().iter();
        if theirs["definition"]["type"] == "CLASS" && !classes.all(|class| offered.contains(class))
        {
            found.insert(format!("{name}: recommended_values"));
        }
    }
}

fn compare_definitions(
    name: &str,
    ours: Option<&Value>,
    theirs: &Value,
    found: &mut BTreeSet<String>,
) {
    let Some(ours) = ours else {
        found.insert(format!("{name}: not listed"));
        return;
    };
    for member in ["type", "required"].into_iter().filter(|member| ours[member] != theirs[member]) {
        found.insert(format!("{name}: {member}"));
    }
    // We withhold some defaults, but one that we give must be Connect's.
    let defaults = [ours, theirs].map(|definition| definition["default_value"].as_str());
    if matches!(defaults, [Some(ours), Some(theirs)] if ours != theirs) {
        found.insert(format!("{name}: default_value"));
    }
}
