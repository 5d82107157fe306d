//! Names everything else that 0.1.0 exported. Patterns are exhaustive, since a new public field or
//! variant would break a crate that builds or matches the type.

#![expect(dead_code, reason = "this only has to compile")]

use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::cluster::{
    self, Assignment, Cluster, Connector, Event, Fencing, Member, OffsetStores, Request, Restart,
    State, Status, StatusKey, Target, View,
};
use offtake_core::config::{
    self, Config, Key, Kind, Problem, Problems, Secret, Severity, Support, properties, text,
};
use offtake_core::entries::{self, Entries, Table};
use offtake_core::shape::{Part, Shape, StructShape};
use offtake_core::*;
use tokio::sync::watch;

macro_rules! named {
    ($($item:expr),+ $(,)?) => { $(let _ = $item;)+ };
}

fn functions() {
    named!(
        now_millis,
        causes,
        avro::write_long,
        avro::write_bytes,
        entries::key_of,
        entries::encode
    );
    named!(config::check, config::split_list, config::NAME, config::TOPIC, config::EXACTLY_ONCE);
    named!(properties::parse, text::read, text::read_bytes, text::decode, text::MAX_BYTES);
    named!(Alarm::raise, Alarm::raised, BadRecords::kept_in, BadRecords::needs_payloads);
    named!(Backoff::new, Backoff::default, Backoff::next_delay, Backoff::wait, Backoff::reset);
    named!(BadRecords::reject, Batch::empty, Framing::packer, Permit::shrink_to, Permit::default);
    named!(Budget::with_read_ahead, Budget::capacity, Budget::in_use, Error::is_transient);
    named!(Counter::add, Counter::get, Histogram::observe, Histogram::snapshot);
    named!(Entries::set, Entries::apply, Entries::offsets);
    named!(Table::absorb, Table::encode, Table::connectors, Table::offsets);
    named!(Message::headers, Messages::key, Messages::value, Record::new, Record::text_of);
    named!(Record::weight, Shape::payload_field, Slot::public_key, Target::initial);
    named!(Monitor::remember, Monitor::recent_errors, Monitor::recovered, Monitor::trouble);
    named!(Monitor::clear, Monitor::set_lag, Monitor::take_topics, Monitor::lags);
    named!(Parcel::unit, Parcel::checkpoint_after, Step::messages, Step::end, Step::cut_before);
    named!(Step::records_before, Step::changes);
    named!(View::apply, View::target, View::last_request, View::owner, View::task_statuses);
    named!(View::busy_tasks, Problems::iter, Problems::errors, Problems::has_errors);
    named!(Problems::absorb, Secret::expose, Key::names, Key::matches);
    named!(Key::text, Key::secret, Key::path, Key::flag, Key::choice, Key::list, Key::family);
    named!(Key::also, Key::required, Key::no_effect, Key::refused);
    named!(Config::values, Config::remove, Config::set_concealed, Config::raw, Config::spelling);
    named!(Config::get, Config::is_set, Config::text, Config::string, Config::secret, Config::flag);
    named!(Config::millis, Config::choice, Config::list, Config::under, Config::with_prefixes);
    named!(Config::extend, Config::quoted);
}

async fn generic_functions(task: &TaskContext, partition: &Partition, records: &[Record]) {
    let (mut config, mut problems) = (Config::from_iter([("a", "b")]), Problems::default());
    named!(config.set("a", "b"), Secret::new(""), config::find_class("a", ["a"]));
    named!(config::nearest("a", ["a"].into_iter()), problems.invalid(&config, &config::NAME, ""));
    named!(problems.error("", ""), problems.warn("", ""), avro::read_long(&mut &[0][..]));
    named!(Error::new(ErrorKind::Fatal, ""), Error::transient(""), Error::fenced(""));
    named!(Error::fatal(""), blocking(|| Ok(())).await, Messages::default().span(|_| Err(())));
    named!(task.monitor.retrying("", ""), task.monitor.wrote_to([""].into_iter()));
    named!(task.monitor.retry("", async || Ok(())).await);
    named!(task.bad_records.skip(partition, &records[0], "").await);
    named!(task.bad_records.skip_all(partition, records, "").await);
}

fn fields(monitor: &Monitor, view: &View, all: (Error, Message, Key, Problem, Status, Member)) {
    named!(&monitor.records_in, &monitor.bytes_in, &monitor.records_out, &monitor.bytes_out);
    named!(&monitor.steps, &monitor.skipped, &monitor.retries, &monitor.throttles, &monitor.gaps);
    let Durations { buckets: _, count: _, sum: _ } = monitor.commit_times.snapshot();
    named!(&view.connectors, &view.fencing, &view.requests, &view.statuses, &view.topics);
    let _: (&Assignment, Option<&StatusKey>) = (&view.assignment, view.statuses.keys().next());
    named!(&view.members);
    let (
        Error { kind: _, message: _ },
        Message {
            record: _,
            is_delete: _,
            key: _,
            value: _,
            timestamp: _,
            topic: _,
            partition: _,
            headers: _,
        },
        Key { name: _, aliases: _, kind: _, default: _, required: _, support: _, help: _ },
        Problem { severity: _, key: _, message: _ },
        Status { state: _, trace: _, worker_id: _, generation: _ },
        Member { id: _, worker_id: _ },
    ) = all;
}

fn more_fields(all: (Shortfall, Committed, OffsetRow, Connector, Fencing, StructShape, Entries)) {
    let (
        Shortfall { delivered: Cut { parcel: _, record: _ }, error: _ },
        Committed { checkpoint: _, task_id: _, batch_id: _ },
        OffsetRow { connector: _, task_id: _, batch_id: _, key: _, value: _ },
        Connector { config: _, revision: _ },
        Fencing { task_count: _, revision: _ },
        StructShape { name: _, fields: _ },
        Entries(_),
    ) = all;
}

fn variants(all: (Slot, ErrorKind, Medium, Framing, Layout, Position, Shape, Part)) {
    use offtake_core::Slot::Task;
    let (
        Slot::Partition(_) | Task(_) | Slot::Connector,
        ErrorKind::Transient | ErrorKind::BadRecord | ErrorKind::Fenced | ErrorKind::Fatal,
        Medium::Stream | Medium::Messages | Medium::Kafka | Medium::Table,
        Framing::Lines | Framing::Avro { schema: _ } | Framing::Rows(_),
        Layout::JsonLines | Layout::Csv | Layout::Parquet,
        Position::Sequence(_) | Position::Index(_) | Position::Queued { id: _, count: _ },
        Shape::Payload | Shape::PayloadOrAttributes | Shape::Structs { key: _, value: _ },
        Part::Payload
        | Part::Key
        | Part::Position
        | Part::PartitionId
        | Part::Stream
        | Part::Timestamp,
    ) = all;
}

fn config_variants(kind: Kind, support: Support, severity: Severity) {
    let (Kind::Text
    | Kind::Secret
    | Kind::Path
    | Kind::Bool
    | Kind::Int { min: _, max: _ }
    | Kind::Choice(_)
    | Kind::List
    | Kind::Family) = kind;
    let (Support::Full | Support::NoEffect | Support::Refused) = support;
    let (Severity::Warning | Severity::Error) = severity;
}

fn cluster_variants(target: Target, state: State, restart: Restart, event: Event) {
    let (Target::Started | Target::Paused | Target::Stopped) = target;
    let (State::Unassigned
    | State::Running
    | State::Paused
    | State::Failed
    | State::Restarting
    | State::Stopped) = state;
    let (Restart::NoTasks | Restart::FailedTasks | Restart::AllTasks | Restart::Task(_)) = restart;
    match event {
        Event::Config(..) | Event::Target(..) | Event::Fenced(..) | Event::Status(..) => {}
        Event::Topic { connector: _, topic: _, task: _ } | Event::Assignment(_) => {}
        Event::Request(Request::Restart { connector: _, tasks: _ }) => {}
        Event::Request(Request::LogLevel { logger: _, level: _ }) => {}
    }
}

/// Implements the remaining traits, with every method that 0.1.0 had.
#[derive(Debug)]
struct Custom;

#[async_trait]
impl SourcePlan for Custom {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn max_tasks(&self) -> u32 {
        1
    }

    fn keeps_key_order(&self) -> bool {
        true
    }

    fn for_converters(self: Arc<Self>) -> Option<Arc<dyn SourcePlan>> {
        None
    }

    fn unpack(&self, record: Record) -> Result<Vec<Record>, String> {
        Ok(vec![record])
    }

    fn lineage(&self) -> std::collections::BTreeMap<String, Vec<String>> {
        Default::default()
    }

    fn check_offset(&self, _: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        Ok(())
    }

    async fn open(&self, _: SourceContext) -> Result<Box<dyn Source>> {
        Ok(Box::new(Custom))
    }
}

#[async_trait]
impl Source for Custom {
    async fn read(&mut self, _: Outlet) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl DestinationPlan for Custom {
    fn medium(&self) -> Medium {
        Medium::Table
    }

    fn reorders(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    fn own_store(&self) -> Option<Arc<dyn OffsetStore>> {
        Some(Arc::new(Custom))
    }

    async fn open(&self, _: &TaskContext, _: &Framing) -> Result<Box<dyn Destination>> {
        Ok(Box::new(Custom))
    }
}

#[async_trait]
impl Destination for Custom {
    async fn recover(&mut self) -> Result<Offsets> {
        Ok(Offsets::new())
    }

    async fn write(&mut self, _: Arc<Step>) -> Result<Receipt> {
        Ok(settled(Err(Error::fatal("full").into())))
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl OffsetStore for Custom {
    async fn load(&self, _: &str) -> Result<Offsets> {
        Ok(Offsets::new())
    }

    async fn save(&self, _: &str, _: &Changes) -> Result<()> {
        Ok(())
    }

    fn records_for(&self, _: &str, _: &Changes) -> Result<TopicRecords> {
        Ok(TopicRecords { topic: String::new(), records: Vec::new() })
    }

    async fn committed_elsewhere(&self, _: &str, _: &Changes) {}
}

impl OffsetStores for Custom {
    fn for_connector(&self, config: &Config) -> Result<Arc<dyn OffsetStore>> {
        let store: Arc<dyn OffsetStore> = Arc::new(Custom);
        store.for_connector(config)
    }
}

#[async_trait]
impl DeadLetters for Custom {
    async fn keep(&self, rejected: &Rejected<'_>) -> Result<()> {
        let Rejected { partition: _, records: _, cause: _, is_packed: _ } = rejected;
        Ok(())
    }
}

impl Packer for Custom {
    fn layout(&self) -> Layout {
        Layout::Csv
    }

    fn max_rows(&self) -> usize {
        1
    }

    fn pack(&self, rows: &[&[u8]]) -> Result<(Vec<u8>, usize)> {
        Ok((rows[0].into(), 1))
    }
}

struct Alone(Member, watch::Sender<cluster::View>);

#[async_trait]
impl Cluster for Alone {
    fn me(&self) -> &Member {
        &self.0
    }

    fn view(&self) -> watch::Receiver<View> {
        self.1.subscribe()
    }

    async fn catch_up(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, _: Vec<Event>) -> Result<()> {
        Ok(())
    }

    fn is_in_touch(&self) -> bool {
        true
    }

    async fn leave(&self) {}
}
