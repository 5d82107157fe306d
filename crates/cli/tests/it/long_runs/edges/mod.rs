//! S2, NATS, databases, registries and files on a real network and a real disk.

mod databases;
mod files;
mod nats;
mod nats_topologies;
mod registry;
mod s2;
mod silencer;

use offtake_testkit::http_proxy::{self, HttpProxy};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::tls::TlsFront;

use crate::ALONE;

/// How many denials the worker has said that it will retry.
fn retried_denials(worker: &Process) -> usize {
    let is_one = |line: &&str| line.contains("no access: ") && line.ends_with("retrying");
    worker.stderr().lines().filter(is_one).count()
}

/// Does `refuse`, and waits until the worker says that it retries a denial with this `cause`.
async fn until_denied(worker: &mut Process, cause: &str, refuse: impl AsyncFnOnce()) {
    let (denials, logged) = (retried_denials(worker), worker.stderr().len());
    refuse().await;
    let is_denied = async |worker: &Process| {
        let log = worker.stderr();
        assert!(!log.contains("failed: no access"), "{log}");
        retried_denials(worker) > denials && log[logged..].contains(cause)
    };
    worker.until(&format!("a retry after {cause:?}"), is_denied).await;
}

/// Checks that `connector`, which prints one line, reaches `front` under `SSL_CERT_FILE`, and by
/// way of `HTTPS_PROXY` unless `NO_PROXY` names it.
async fn check_network_variables(front: &TlsFront, connector: impl Fn() -> Sandbox) {
    let mut distrustful = connector();
    let authority = distrustful.write("ca.pem", &front.certificate);
    let proxy = HttpProxy::with_login().await;
    distrustful = distrustful.env("HTTPS_PROXY", &proxy.url);
    let mut worker = distrustful.start(ALONE);
    worker.until_logged("invalid peer certificate").await;
    assert!(!worker.terminate().await.stderr.contains(http_proxy::PASSWORD));

    for (no_proxy, is_used) in [("other.test", true), ("other.test,localhost", false)] {
        let proxy = HttpProxy::with_login().await;
        let sandbox = connector().env("SSL_CERT_FILE", &authority).env("NO_PROXY", no_proxy);
        let exit = sandbox.env("HTTPS_PROXY", &proxy.url).catch_up(ALONE).await;
        assert_eq!(exit.success().documents().len(), 1);
        assert_eq!(proxy.targets().contains(&front.address), is_used, "{no_proxy}");
    }
}
