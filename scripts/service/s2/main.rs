//! S2's own server, on one address. Its own command would listen on every interface.
//!
//! Usage: s2-server ADDRESS DATA_FOLDER

use std::{sync::Arc, time::Duration};

use s2_lite::backend::{Backend, bgtasks};
use slatedb::{Db, Settings, object_store::local::LocalFileSystem};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: s2-server ADDRESS DATA_FOLDER".into());
    };
    let settings =
        Settings { flush_interval: Some(Duration::from_millis(5)), ..Default::default() };
    let store = Arc::new(LocalFileSystem::new_with_prefix(folder)?);
    let db = Db::builder("", store).with_settings(settings).build().await?;
    let backend = Backend::new(db, bytesize::ByteSize::mib(128));
    bgtasks::spawn(&backend);

    let listener = tokio::net::TcpListener::bind(address).await?;
    Ok(axum::serve(listener, s2_lite::handlers::router().with_state(backend)).await?)
}
