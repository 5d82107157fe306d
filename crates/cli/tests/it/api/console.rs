//! The console, in a browser and by keyboard alone.
//! With `OFFTAKE_SCREENSHOTS` set to a folder, the test saves what it sees there.

use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_testkit::browser::{Browser, CLEAR, ENTER};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders;
use offtake_testkit::until;
use serde_json::json;

use super::serving;
use crate::sandbox;

const MARKUP: &str = "<img src=x onerror=document.title=1>";

async fn save(browser: &Browser, name: &str) {
    if let Ok(folder) = std::env::var("OFFTAKE_SCREENSHOTS") {
        std::fs::write(
            format!("{folder}/{name}.png"),
            BASE64_STANDARD.decode(browser.screenshot().await).unwrap(),
        )
        .unwrap();
    }
}

async fn fill(browser: &Browser, name: &str, text: &str) {
    browser.press(&format!("//*[@name='{name}']"), text).await;
}

async fn activate(browser: &Browser, within: &str, text: &str) {
    browser
        .press(
            &format!("//{within}//*[(self::a or self::button or self::summary) and .='{text}']"),
            ENTER,
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs browser"]
async fn a_connector_is_created_watched_paused_and_rewound() {
    let stream = Stream::local(1).await;
    let first = stream.put("k", &orders::payload(0)).await;
    stream.put("k", &orders::payload(1)).await;
    stream.split(0).await;
    let sandbox = sandbox();
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    let browser = Browser::open(&format!("{}/ui", rest.url)).await;

    activate(&browser, "nav", "New connector").await;
    fill(&browser, "name", "orders").await;
    fill(&browser, "kinesis.stream", &stream.name).await;
    let has_nats = "document.body.innerText.includes('Destination: nats')";
    assert_eq!(browser.evaluate(has_nats).await, false);
    fill(&browser, "destination.type", "nats").await;
    browser.until_shown("Destination: nats").await;
    // The Home key chooses the blank option again.
    fill(&browser, "destination.type", "\u{e011}").await;
    fill(&browser, "tasks.max", "two").await;
    browser.until_shown("expected a whole number from 1 to 1000").await;
    fill(&browser, "tasks.max", &format!("{CLEAR}2")).await;
    activate(&browser, "main", "Source settings").await;
    for (name, text) in [
        ("kinesis.base.url", stream.endpoint.as_str()),
        ("aws.access.key.id", "test"),
        ("aws.secret.access.key", "hunter2"),
    ] {
        fill(&browser, name, text).await;
    }
    activate(&browser, "main", "Source settings").await;
    activate(&browser, "main", "Preview").await;
    browser.until_shown(r#""value":{"data":"eyJ"#).await;
    for (keys, shown) in [
        ("\u{e010}", r#""headers":null"#),
        ("\u{e013}", r#""value":{"data":{"id":0"#),
        ("\u{e013}", "\n{\"id\":1,"),
    ] {
        fill(&browser, "mode", keys).await;
        browser.until_shown(shown).await;
    }
    save(&browser, "form").await;
    activate(&browser, "main", "Create").await;

    browser.until_shown("ended").await;
    let (mut next, mut heights) = (2, std::collections::BTreeSet::new());
    until("the plot to move", async || {
        stream.put_orders(next..next + 20).await;
        next += 20;
        let points = browser
            .evaluate(
                "document.querySelector('#throughput polyline')?.getAttribute('points') ?? ''",
            )
            .await;
        heights = points
            .as_str()
            .unwrap()
            .split(' ')
            .filter_map(|point| Some(point.split_once(',')?.1.to_owned()))
            .collect();
        heights.len() >= 6
    })
    .await;
    save(&browser, "connector").await;
    assert!(!browser.evaluate("document.body.innerText").await.to_string().contains("hunter2"));
    worker.until_printed(next as usize).await;

    activate(&browser, "main", "Pause").await;
    activate(&browser, "dialog", "Pause").await;
    rest.until_state("orders", "PAUSED", 2).await;
    browser.until_shown("PAUSED").await;
    activate(&browser, "main", "Rewind").await;
    fill(&browser, "offset", &format!("{CLEAR}{}", json!({"sequenceNumber": first}))).await;
    activate(&browser, "dialog", "Rewind").await;
    browser.until_shown(&first).await;
    rest.until_state("orders", "PAUSED", 0).await;
    activate(&browser, "main", "Resume").await;
    activate(&browser, "dialog", "Resume").await;
    worker.until_printed(next as usize + 1).await;
    assert_eq!(orders::ids(&worker.stdout())[next as usize..], [1]);
    browser.close().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs browser"]
async fn names_and_payloads_stay_text_and_a_lost_worker_is_announced() {
    let stream = Stream::local(1).await;
    stream.put("k", format!("{MARKUP} payload").as_bytes()).await;
    let sandbox = sandbox();
    sandbox.write("w.properties", "rest.allowed.paths=.");
    let (worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let tolerant = json!({"output.value.field": "data", "errors.tolerance": "all", "errors.deadletterqueue.file": "letters"});
    rest.create(MARKUP, stream.connector(tolerant)).await;
    rest.create("lost", stream.connector(json!({"kinesis.stream": "missing"}))).await;
    let browser = Browser::open(&format!("{}/ui/", rest.url)).await;
    browser.until_shown("ResourceNotFoundException").await;
    let background =
        async || browser.evaluate("getComputedStyle(document.body).backgroundColor").await;
    let light = background().await;
    browser.set_dark(true).await;
    assert_ne!(background().await, light);
    save(&browser, "overview").await;

    activate(&browser, "main", MARKUP).await;
    browser.until_shown("the payload is not JSON").await;
    activate(&browser, "main", "Show the latest").await;
    browser.until_shown(&format!("{MARKUP} payload")).await;
    assert_eq!(
        browser.evaluate("[document.title, document.images.length]").await,
        json!(["Offtake", 0])
    );
    worker.terminate().await.success();
    browser.until_shown("The worker is unreachable").await;
    browser.close().await;
}
