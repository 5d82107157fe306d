//! The Helm chart. There is no Kubernetes here, so the tests play the kubelet.

use offtake_testkit::cluster::Cluster;
use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::{Rest, answer};
use offtake_testkit::services::{self, repository};
use offtake_testkit::tcp::{Relay, free_port};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::sandbox;

/// Runs `helm VERB` on the chart, with the sandbox's `w.properties` as the worker's.
async fn helm(sandbox: &Sandbox, verb: &[&str], values: Value) -> Result<String, String> {
    sandbox.write_json("values.json", &values);
    let output = Command::new(services::address("helm"))
        .args(verb)
        .arg(repository().join("deploy/helm/offtake"))
        .args(["--namespace=data", "--values=values.json", "--set-file=worker=w.properties"])
        .current_dir(sandbox.path(""))
        .env_clear()
        .env("HOME", sandbox.path(""))
        .output()
        .await
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|raw| String::from_utf8(raw).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

/// The chart's objects, by their kind.
async fn render(sandbox: &Sandbox, values: Value) -> Value {
    const TO_JSON: &str = "import json, sys, yaml\n\
        print(json.dumps({one['kind']: one for one in yaml.safe_load_all(sys.argv[1])}))";
    helm(sandbox, &["lint", "--strict"], values.clone()).await.unwrap();
    let yaml = helm(sandbox, &["template", "orders"], values).await.unwrap();
    services::python(TO_JSON, &[&yaml]).await.parse().unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    items(list).find(|item| item["name"] == *name).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[tokio::test]
#[ignore = "needs deployment and python"]
async fn its_objects_fit_together_and_grant_only_what_is_asked() {
    let sandbox = sandbox();
    sandbox.write("w.properties", "");
    let refusal = helm(&sandbox, &["template", "orders"], json!({})).await.unwrap_err();
    assert!(refusal.contains("--set-file worker=FILE"), "{refusal}");

    sandbox.write("w.properties", "group.id=a");
    let numbered = json!({"image": {"tag": 20261231}});
    let refusal = helm(&sandbox, &["template", "orders"], numbered).await.unwrap_err();
    assert!(refusal.contains("put it in quotes"), "{refusal}");
    let plain = render(&sandbox, json!({})).await;
    let pod = &plain["Deployment"]["spec"]["template"];
    let (labels, budget) = (&pod["metadata"]["labels"], &plain["PodDisruptionBudget"]["spec"]);
    assert_eq!(budget["selector"]["matchLabels"], *labels);
    assert_eq!(budget["maxUnavailable"], 1);
    assert_eq!(plain["Service"]["spec"]["selector"], *labels);
    assert_eq!(pod["spec"]["serviceAccountName"], plain["ServiceAccount"]["metadata"]["name"]);
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        concat!("offtake:", env!("CARGO_PKG_VERSION"))
    );
    assert!(plain["Role"].is_null() && plain["RoleBinding"].is_null());

    sandbox.write("w.properties", "group.id=b");
    let identity = json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::000000000000:role/orders"});
    let values = json!({
        "serviceAccount": {"name": "reader", "annotations": identity},
        "readableSecrets": ["cluster-ca", "login"],
    });
    let fuller = render(&sandbox, values).await;
    let changed = &fuller["Deployment"]["spec"]["template"];
    assert_ne!(changed["metadata"], pod["metadata"], "new properties must replace the pods");
    assert_eq!(changed["spec"]["serviceAccountName"], "reader");
    assert_eq!(fuller["ServiceAccount"]["metadata"]["annotations"], identity);
    assert_eq!(
        fuller["Role"]["rules"],
        json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["cluster-ca", "login"], "verbs": ["get"]}])
    );
    assert_eq!(fuller["RoleBinding"]["roleRef"]["name"], fuller["Role"]["metadata"]["name"]);
    assert_eq!(
        fuller["RoleBinding"]["subjects"],
        json!([{"kind": "ServiceAccount", "name": "reader", "namespace": "data"}])
    );
}

/// The pod's paths are absolute, and the sandbox stands for its root.
fn relocated(text: &str) -> String {
    text.replace("/etc/offtake", "etc/offtake")
}

/// Writes the files that the pod would have mounted. `secrets` has each Secret's keys, by its name.
fn mount(sandbox: &Sandbox, pod: &Value, secrets: &Value) {
    for mount in items(&pod["containers"][0]["volumeMounts"]) {
        let secret = &named(&pod["volumes"], &mount["name"])["secret"]["secretName"];
        for (key, content) in secrets[text(secret)].as_object().unwrap() {
            let path = relocated(&format!("{}/{key}", text(&mount["mountPath"])));
            assert!(!path.starts_with('/'), "{path} is outside the sandbox");
            sandbox.write(&path, relocated(text(content)));
        }
    }
}

fn client(container: &Value, port_name: &Value) -> Rest {
    let port = &named(&container["ports"], port_name)["containerPort"];
    Rest::new(&format!("http://127.0.0.1:{port}"))
}

/// `None` while nothing listens.
async fn probe(container: &Value, kind: &str) -> Option<u16> {
    let target = &container[kind]["httpGet"];
    let line = format!("GET {}", text(&target["path"]));
    let response = client(container, &target["port"]).request(&line).send().await;
    response.ok().map(|response| response.status().as_u16())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs deployment, python and kafka"]
async fn its_worker_is_ready_only_with_a_broker_and_stays_alive_without_one() {
    let broker = Relay::before_kafka(&services::address("kafka")).await;
    broker.set_up(false);
    let quick = "session.timeout.ms=6000\nheartbeat.interval.ms=500\nlisteners=http://old:1";
    let files = Cluster::new(sandbox(), "${secret:kubernetes:kafka/servers}", quick);
    // As Notepad saves it.
    let properties = files.sandbox.read("w.properties").replace('\n', "\r\n");
    files.sandbox.write("w.properties", format!("\u{feff}{properties}"));
    let values =
        json!({"api": {"port": free_port()}, "probePort": free_port(), "secrets": ["kafka"]});
    let objects = render(&files.sandbox, values).await;

    let pod = &objects["Deployment"]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let mut node = sandbox();
    let secrets = json!({
        text(&objects["Secret"]["metadata"]["name"]): objects["Secret"]["stringData"],
        "offtake-users": {"users": "admin: hunter2"},
        "kafka": {"servers": broker.address},
    });
    mount(&node, pod, &secrets);
    for variable in items(&container["env"]) {
        node = node.env(text(&variable["name"]), relocated(text(&variable["value"])));
    }
    let arguments: Vec<_> = items(&container["args"]).map(|one| relocated(text(one))).collect();
    let mut worker = node.spawn(&arguments.iter().map(String::as_str).collect::<Vec<_>>());

    worker.until("its start", async |_| probe(container, "startupProbe").await == Some(200)).await;
    assert_eq!(probe(container, "readinessProbe").await, Some(503));
    assert_eq!(probe(container, "livenessProbe").await, Some(200));

    broker.set_up(true);
    worker.until("ready", async |_| probe(container, "readinessProbe").await == Some(200)).await;
    let api = client(container, &objects["Service"]["spec"]["ports"][0]["targetPort"]);
    let from_sidecar = || api.request("GET /connectors").header("host", "orders-offtake.data.svc");
    assert_eq!(answer(from_sidecar()).await.0, 401);
    assert_eq!(answer(from_sidecar().basic_auth("admin", Some("hunter2"))).await, (200, json!([])));

    broker.set_up(false);
    worker.until("unready", async |_| probe(container, "readinessProbe").await == Some(500)).await;
    assert_eq!(probe(container, "livenessProbe").await, Some(200));
}
