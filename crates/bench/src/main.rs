//! The parts of `scripts/bench` that must be fast.

mod cbor;
mod control;
mod floor;
mod kinesis;
mod pubsub;
mod stream;
mod topic;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["replay", broker] => control::serve(broker).await,
        ["floor", job] => floor::run(serde_json::from_str(job)?).await,
        _ => Err("usage: offtake-bench replay BROKER | floor JOB; scripts/bench runs both".into()),
    }
}
