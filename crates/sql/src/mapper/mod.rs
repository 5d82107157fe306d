//! A mapping bound to a table: the function from a record's messages to its rows.

mod by_name;
mod changes;
mod draft;

use std::collections::{BTreeMap, BTreeSet};

use self::by_name::ByName;
pub use self::by_name::MAX_FLATTENED_DEPTH;
use self::draft::{Draft, Purpose};
use crate::debezium::{self, Schema};
use crate::document::{Members, member};
use crate::expression::{Expr, Name};
use crate::mapping::{Path, Payloads};
use crate::metadata::Metadata;
use crate::types::{Rules, postgres};
use crate::{
    Cell, Declared, Decoder, Dialect, EncodeError, Kind, Mapping, Node, Rows, Seen, Table, Value,
};

/// The fields that no column takes, with what their values were like.
pub type NewFields = BTreeMap<String, Seen>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The document is not as the mapping expects.
    Parser(EncodeError),
    /// The table cannot take the row.
    Constraint(EncodeError),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Parser(cause) | Self::Constraint(cause)) = self;
        f.write_str(cause)
    }
}

/// What a mapper has made of some records, and has noticed in them.
#[derive(Default)]
pub struct Mapped {
    pub rows: Rows,
    pub new_fields: NewFields,
    /// The first few tables that change events came from, if the connector has chosen none.
    pub source_tables: BTreeSet<String>,
    draft: Draft,
    schema: Schema,
    declared: Declared,
    /// The values of `Mapper::metadata` for the record at hand.
    metadata: Vec<Value>,
    /// Kept between rows for their memory.
    cells: Vec<Cell>,
    before: Vec<Cell>,
}

/// An object's index in `Mapper::objects` and a key in it; `None` is the whole document.
type Location = Option<(usize, String)>;

struct Lookup {
    place: usize,
    location: Location,
    path: Path,
    default: Option<Value>,
}

/// An object's members or an array's elements.
enum Container<'a> {
    Object(Members<'a>),
    Array(Vec<Node<'a>>),
    /// A record of a typed row that is null, as its fields then are.
    Null,
    Neither,
}

/// A row is built in places: one for each column of the table, then one for each variable.
pub struct Mapper {
    pub table: Table,
    /// The column whose value must rise for a change to apply.
    pub version: Option<usize>,
    decoder: Decoder,
    rules: Rules,
    payloads: Payloads,
    places: usize,
    /// Every object that is looked into, after the one that holds it, so each is parsed once.
    objects: Vec<Location>,
    lookups: Vec<Lookup>,
    metadata: Vec<(usize, Metadata)>,
    by_name: Option<ByName>,
    assignments: Vec<(usize, Expr<usize>)>,
    filter: Option<Expr<usize>>,
}

fn locate(keys: &[String], objects: &mut Vec<Location>) -> Location {
    let (key, parent) = keys.split_last()?;
    Some((object_at(parent, objects), key.clone()))
}

fn object_at(keys: &[String], objects: &mut Vec<Location>) -> usize {
    let location = locate(keys, objects);
    objects.iter().position(|known| *known == location).unwrap_or_else(|| {
        objects.push(location);
        objects.len() - 1
    })
}

impl Mapper {
    pub fn new(mapping: &Mapping, mut table: Table, decoder: Decoder) -> Result<Self, String> {
        if !mapping.key.is_empty() {
            table.prefer_key(&mapping.key)?;
        }
        let version = mapping.version.as_ref().map(|name| table.find(name)).transpose()?;
        if version.is_some() && table.keys.is_empty() {
            return Err(format!(
                "table {} has no unique key, which a version column needs",
                table.name
            ));
        }
        let width = table.columns.len();
        let mut is_set: Vec<_> = table.columns.iter().map(|column| column.is_generated).collect();
        let mut claim = |name: &str| match table.find(name)? {
            index if std::mem::replace(&mut is_set[index], true) => {
                Err(format!("column {name} is set twice, or is computed by the database"))
            }
            index => Ok(index),
        };
        let (mut objects, mut lookups, mut variables) = (Vec::new(), Vec::new(), Vec::new());
        for entry in &mapping.entries {
            let place = match &entry.target {
                Name::Column(name) => claim(name)?,
                variable => {
                    variables.push(variable.clone());
                    width + variables.len() - 1
                }
            };
            let location = locate(&entry.path.0, &mut objects);
            let (path, default) = (entry.path.clone(), entry.default.clone());
            lookups.push(Lookup { place, location, path, default });
        }
        let sets_only_variables = variables.len() == lookups.len();
        let mut metadata = Vec::new();
        let mut place_of = |name: &Name| {
            if let Some(index) = variables.iter().rposition(|known| known == name) {
                return Ok(width + index);
            }
            let place = width + variables.len();
            match (name, Metadata::named(name)) {
                (_, Some(own)) => metadata.push((place, own)),
                (Name::Column(field), _)
                    if mapping.filter_reads_fields && table.find(field).is_err() =>
                {
                    let path = Path::default().child(field);
                    lookups.push(Lookup {
                        place,
                        location: locate(&path.0, &mut objects),
                        path,
                        default: None,
                    });
                }
                _ => return table.find(name.text()),
            }
            variables.push(name.clone());
            Ok(place)
        };
        let mut assignments = Vec::new();
        for (name, expr) in &mapping.assignments {
            assignments.push((claim(name)?, expr.resolve(&mut place_of)?));
        }
        let filter = mapping.filter.as_ref().map(|expr| expr.resolve(&mut place_of)).transpose()?;
        let by_name = mapping.fields.as_ref().map(|path| {
            ByName::new(mapping, path, object_at(&path.0, &mut objects), &table, &is_set)
        });
        if by_name.is_none() && assignments.is_empty() && sets_only_variables {
            return Err("the mapping sets only variables; give a column a value with SET".into());
        }
        Ok(Self {
            rules: Rules { dialect: table.dialect, refuses_rounding: mapping.refuses_rounding },
            payloads: mapping.payloads,
            places: width + variables.len(),
            table,
            version,
            decoder,
            objects,
            lookups,
            metadata,
            by_name,
            assignments,
            filter,
        })
    }

    /// The columns that an inserted row sets to null when it has no field for them.
    pub fn null_columns(&self) -> impl Iterator<Item = usize> {
        let columns = self.by_name.iter().flat_map(|by_name| &by_name.columns);
        columns.copied().filter(|index| !self.table.columns[*index].has_default)
    }

    /// Puts a document's values in their places. `false` if `WHERE` rejects the row.
    fn fill(&self, message: &[u8], purpose: Purpose, out: &mut Mapped) -> Result<bool, Fault> {
        out.draft.start(self.places, purpose);
        let declared = out.declared.schema.clone();
        let read = self
            .decoder
            .read(message, declared.as_deref(), |document| self.take_values(document, out));
        read.map_err(Fault::Parser)??;
        let draft = &mut out.draft;
        for ((place, metadata), value) in self.metadata.iter().zip(&out.metadata) {
            match purpose == Purpose::Identify && !metadata.is_lasting() {
                true => draft.mark_unknown(*place),
                false => draft.put(*place, Ok(value.clone()))?,
            }
        }
        let mut size = 0;
        for (place, expr) in &self.assignments {
            // What NOW() gave when the row was loaded is not what it gives now.
            if draft.lacks_input_of(expr) || purpose == Purpose::Identify && expr.reads_clock() {
                draft.mark_unknown(*place);
                continue;
            }
            let value = expr.evaluate(draft.places()).map_err(|cause| self.unfit(*place, cause));
            size += value.as_ref().map_or(0, Value::size);
            crate::expression::check_size(size).map_err(|cause| self.unfit(*place, cause))?;
            draft.put(*place, value)?;
        }
        let Some(filter) = &self.filter else {
            return Ok(true);
        };
        if draft.lacks_input_of(filter) && purpose == Purpose::Change {
            return Err(Fault::Constraint(
                "WHERE reads a value that the event lacks; give the source table REPLICA IDENTITY FULL".into(),
            ));
        }
        match filter.evaluate(draft.places()).and_then(|value| value.truth()) {
            Ok(truth) => Ok(truth == Some(true)),
            Err(_) if purpose == Purpose::Identify => Ok(false),
            Err(cause) => Err(Fault::Constraint(format!("WHERE: {cause}"))),
        }
    }

    fn take_values(&self, document: Node, out: &mut Mapped) -> Result<(), Fault> {
        let mut objects: Vec<Container> = Vec::with_capacity(self.objects.len());
        for location in &self.objects {
            let node = find(document, &objects, location);
            let object = node.and_then(Node::members).map(Container::Object);
            let array = || node.and_then(Node::elements).map(Container::Array);
            let is_null = matches!(node, Some(own @ Node::Typed(_)) if own.is_null())
                || is_in_null(&objects, location);
            objects.push(object.or_else(array).unwrap_or(if is_null {
                Container::Null
            } else {
                Container::Neither
            }));
        }
        for Lookup { place, location, path, default } in &self.lookups {
            let Some(node) = find(document, &objects, location) else {
                let missing =
                    || Fault::Parser(format!("it has no {path}, and the mapping gives no DEFAULT"));
                let default =
                    default.clone().or(is_in_null(&objects, location).then_some(Value::Null));
                out.draft.put(*place, default.ok_or_else(missing))?;
                continue;
            };
            if location.is_none()
                && self.payloads == Payloads::Debezium
                && debezium::lacks_value(node)
            {
                let cause = "the event leaves out an unchanged value, so % is not the whole row; map its fields one by one";
                out.draft.put(*place, Err(Fault::Constraint(cause.into())))?;
                continue;
            }
            let field = if let [field] = &path.0[..] { field } else { "" };
            self.take(*place, field, node, out)?;
        }
        match &self.by_name {
            Some(by_name) => self.take_by_name(by_name, &objects[by_name.object], out),
            None => Ok(()),
        }
    }

    /// `field` is the node's name, if it is one of the row's own fields.
    fn take(&self, place: usize, field: &str, node: Node, out: &mut Mapped) -> Result<(), Fault> {
        let kind = self.table.columns.get(place).map_or(&Kind::Other, |column| &column.kind);
        let is_debezium = self.payloads == Payloads::Debezium;
        if is_debezium && debezium::is_unavailable(node) {
            out.draft.mark_unavailable(place);
            return Ok(());
        }
        // Where only the key is logged, Debezium gives a required column its default.
        if Some(place) == self.version
            && out.draft.is_identifying()
            && out.schema.is_default(field, node)
        {
            out.draft.mark_unknown(place);
            return Ok(());
        }
        let value = match out.schema.get(field) {
            Some(encoding) => encoding
                .decode(node, kind, self.table.dialect)
                .map_err(|cause| format!("field {field}: {cause}")),
            None => kind.read(node),
        };
        let value = match (value.map_err(Fault::Parser), kind) {
            // The database might read a count of days or microseconds as digits of a date.
            (Ok(Value::Int(_)), Kind::Date | Kind::Time | Kind::Timestamp | Kind::Instant | Kind::Interval)
                if is_debezium && out.schema.is_absent() =>
            {
                Err(self.unfit(place, "the unit of this number is only in the event's schema; turn on schemas.enable in Debezium's converter, or convert it with SET".into()))
            }
            (Ok(Value::Text(text)), Kind::Bytes) => Ok(self.binary(text)),
            (value, _) => value,
        };
        out.draft.put(place, value)
    }

    /// A raw payload is the bytes themselves, and not a spelling of them.
    fn binary(&self, text: String) -> Value {
        let is_spelt = self.table.dialect == Dialect::Postgres && self.payloads != Payloads::Raw;
        if is_spelt { postgres::bytea(text) } else { Value::Text(text) }
    }

    /// Moves the columns' values from the draft to `cells`, as the table takes them.
    fn fit(&self, draft: &mut Draft, cells: &mut Vec<Cell>) -> Result<(), Fault> {
        cells.clear();
        draft.drain(self.table.columns.len(), cells, |place, value| {
            match (&self.table.columns[place].kind, &value) {
                // Most values are these, and need no look.
                (Kind::Integer, Value::Int(_)) | (Kind::Text, Value::Text(_)) => Ok(value),
                (kind, _) => kind.fit(value, self.rules).map_err(|cause| self.unfit(place, cause)),
            }
        })
    }

    fn unfit(&self, place: usize, cause: EncodeError) -> Fault {
        Fault::Constraint(format!("column {}: {cause}", self.table.columns[place].name))
    }
}

fn find<'a>(
    document: Node<'a>,
    objects: &[Container<'a>],
    location: &Location,
) -> Option<Node<'a>> {
    let Some((object, key)) = location else {
        return Some(document);
    };
    match &objects[*object] {
        Container::Object(members) => member(members, key),
        Container::Array(elements) => elements.get(key.parse::<usize>().ok()?).copied(),
        Container::Null | Container::Neither => None,
    }
}

fn is_in_null(objects: &[Container], location: &Location) -> bool {
    location.as_ref().is_some_and(|(object, _)| matches!(objects[*object], Container::Null))
}
