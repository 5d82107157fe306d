//! Works out a table and its mapping from a sample of documents.

use std::collections::{BTreeSet, HashMap};

use offtake_core::config::Config;

use crate::document::member;
use crate::mapping::Path;
use crate::{Dialect, Node, Value, keys};

const MAX_COLUMNS: usize = 500;
/// PostgreSQL cuts a name at 63 bytes, and a suffix may be added.
const LONGEST_NAME: usize = 59;
const POSTGRES_SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

/// The narrowest type that holds every value seen. A later scalar holds the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    /// Only nulls so far.
    #[default]
    Unknown,
    Bool,
    Integer,
    LongInteger,
    Float,
    Text,
    Bytes,
    Json,
}

impl Type {
    pub(crate) fn of(node: Node) -> Self {
        let is_long = |text: &str| text.len() <= 38 && !text.contains(['.', 'e', 'E']);
        match node.value() {
            Ok(Value::Null) => Self::Unknown,
            Ok(Value::Bool(_)) => Self::Bool,
            Ok(Value::Int(_)) => Self::Integer,
            Ok(Value::Decimal(text)) if is_long(&text) => Self::LongInteger,
            Ok(Value::Decimal(_) | Value::Float(_)) => Self::Float,
            Ok(Value::Text(_)) | Err(_) => Self::Text,
            Ok(Value::Bytes(_)) => Self::Bytes,
            Ok(Value::Json(_)) => Self::Json,
        }
    }

    pub(crate) fn widen(&mut self, seen: Self) {
        *self = match ((*self).min(seen), (*self).max(seen)) {
            // In any other column, true would become 1.
            (Self::Bool, wider) if wider != Self::Bool => Self::Json,
            (_, wider) => wider,
        };
    }

    pub fn declaration(self, dialect: Dialect) -> &'static str {
        match (self, dialect) {
            (Self::Bool, _) => "BOOLEAN",
            (Self::Integer, _) => "BIGINT",
            (Self::LongInteger, Dialect::Sqlite) => "DECIMAL TEXT(38, 0)",
            (Self::LongInteger, _) => "DECIMAL(38, 0)",
            (Self::Float, Dialect::Postgres) => "DOUBLE PRECISION",
            (Self::Float, _) => "DOUBLE",
            (Self::Text | Self::Unknown, Dialect::Postgres) => "TEXT",
            (Self::Text | Self::Unknown, Dialect::Sqlite) => "LONGTEXT",
            (Self::Text | Self::Unknown, Dialect::MySql) => {
                "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            }
            (Self::Bytes, Dialect::Postgres) => "BYTEA",
            (Self::Bytes, _) => "LONGBLOB",
            (Self::Json, Dialect::Sqlite) => "JSON TEXT",
            (Self::Json, _) => "JSON",
        }
    }
}

/// Whether a field's name can be a column's as it is.
pub fn is_usable_name(name: &str, dialect: Dialect) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.trim() == name
        && name.chars().all(|c| !c.is_control() && c.len_utf16() == 1 && c != '{')
        && !(dialect == Dialect::Postgres && POSTGRES_SYSTEM_COLUMNS.contains(&name))
}

/// Fields in the order in which they first appeared.
#[derive(Default)]
struct Fields {
    list: Vec<(Path, Type)>,
    places: HashMap<Vec<String>, usize>,
}

impl Fields {
    fn note(&mut self, path: Path, node: Node) {
        let place = *self.places.entry(path.0.clone()).or_insert_with(|| {
            self.list.push((path, Type::Unknown));
            self.list.len() - 1
        });
        self.list[place].1.widen(Type::of(node));
    }
}

pub struct Sample {
    /// Where the payload is. All around it is metadata.
    root: Path,
    is_avro: bool,
    fields: Fields,
    metadata: Fields,
    /// The payload's own type, for when it is not always an object.
    whole: Type,
    has_only_objects: bool,
}

pub struct Inferred {
    pub create_table: String,
    /// The keys that make a pipeline fill that table.
    pub config: Config,
}

impl Sample {
    /// `payload_field` is the field of the source's value that holds the payload, if any.
    pub fn new(config: &Config, payload_field: &str) -> Self {
        let is_avro = config.get("output.format") == Some("avro");
        let keys = match config.values().contains_key("output.value.merge") {
            true if payload_field.is_empty() => vec!["value"],
            true => vec!["value", payload_field],
            false if is_avro && !payload_field.is_empty() => vec!["value"],
            false => Vec::new(),
        };
        Self {
            root: Path(keys.into_iter().map(Into::into).collect()),
            is_avro,
            fields: Fields::default(),
            metadata: Fields::default(),
            whole: Type::Unknown,
            has_only_objects: true,
        }
    }

    pub fn add(&mut self, document: Node) {
        let (mut node, mut path) = (document, Path::default());
        for key in &self.root.0 {
            let members = node.members().unwrap_or_default();
            for (name, node) in members.iter().filter(|(name, _)| name != key) {
                self.metadata.note(path.child(name), *node);
            }
            node = member(&members, key).unwrap_or(Node::Json("null"));
            path = path.child(key);
        }
        self.whole.widen(Type::of(node));
        let members = node.members();
        self.has_only_objects &= members.is_some();
        for (name, node) in members.unwrap_or_default() {
            self.fields.note(path.child(&name), node);
        }
    }

    pub fn infer(self, table: &str, dialect: Dialect) -> Result<Inferred, String> {
        let by_name = self.has_only_objects && !self.fields.list.is_empty();
        let mut columns =
            if by_name { self.fields.list } else { vec![(self.root.clone(), self.whole)] };
        columns.extend(self.metadata.list);
        // Avro has a null for each member that the config leaves out.
        columns.retain(|(_, found)| !self.is_avro || *found != Type::Unknown);
        if columns.len() > MAX_COLUMNS {
            return Err(format!(
                "the records have over {MAX_COLUMNS} different fields; create a table with a JSON column, and map the payload to it"
            ));
        }
        let own_name = |path: &Path| path.0.last().map_or("value".to_owned(), String::clone);
        let wanted: BTreeSet<_> =
            columns.iter().map(|(path, _)| own_name(path).to_lowercase()).collect();
        let (mut taken, mut declarations, mut entries) = (BTreeSet::new(), Vec::new(), Vec::new());
        for (path, found) in &columns {
            let mut name = own_name(path);
            if !is_usable_name(&name, dialect) || taken.contains(&name.to_lowercase()) {
                name = substitute(&name, |other| {
                    let folded = other.to_lowercase();
                    is_usable_name(other, dialect)
                        && !wanted.contains(&folded)
                        && !taken.contains(&folded)
                });
            }
            taken.insert(name.to_lowercase());
            declarations.push(format!("  {} {}", dialect.quote(&name), found.declaration(dialect)));
            if !by_name || *path != self.root.child(&name) {
                entries.push(format!("{} <- {path} DEFAULT NULL", Dialect::MySql.quote(&name)));
            }
        }
        let mut config = Config::default();
        if !entries.is_empty() {
            config.set(keys::MAPPING.name, entries.join(", "));
        }
        if by_name && (!entries.is_empty() || self.root != Path::default()) {
            config.set(keys::FIELDS.name, self.root.to_string());
        }
        let create_table = format!(
            "CREATE TABLE {} (\n{}\n)",
            dialect.quote_table(table),
            declarations.join(",\n")
        );
        Ok(Inferred { create_table, config })
    }
}

/// A plain name like `name` that `is_free` accepts.
fn substitute(name: &str, is_free: impl Fn(&str) -> bool) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let stem: String = name.chars().take(LONGEST_NAME - 5).map(plain).collect();
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    [stem.clone()].into_iter().chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}
