//! A mapping bound to a table: the function from a document to a row.

use std::collections::{BTreeMap, HashMap};

use crate::document::{Members, member};
use crate::expression::{Expr, Name};
use crate::mapping::Path;
use crate::{Decoder, EncodeError, Kind, Mapping, Node, Table, Type, Value};

/// One column of a row. `None` leaves it to the database.
pub type Cell = Option<Value>;

/// The fields that no column takes, with the type that their values suggest.
pub type NewFields = BTreeMap<String, Type>;

/// Payloads that use data as names must not fill the memory with them.
const MAX_NEW_FIELDS: usize = 200;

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

/// An object's index in `Mapper::objects` and a key in it; `None` is the whole document.
type Location = Option<(usize, String)>;

struct Lookup {
    place: usize,
    location: Location,
    path: Path,
    default: Option<Value>,
}

struct ByName {
    object: usize,
    path: Path,
    /// The column for each field name; `None` for a field that the mapping list takes.
    exact: HashMap<String, Option<usize>>,
    folded: HashMap<String, usize>,
    columns: Vec<usize>,
}

/// A row is built in places: one for each column of the table, then one for each variable.
pub struct Mapper {
    pub table: Table,
    decoder: Decoder,
    places: usize,
    /// Every object that is looked into, after the one that holds it, so each is parsed once.
    objects: Vec<Location>,
    lookups: Vec<Lookup>,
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
    pub fn new(mapping: &Mapping, table: Table, decoder: Decoder) -> Result<Self, String> {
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
                    variables.push(variable);
                    width + variables.len() - 1
                }
            };
            let location = locate(&entry.path.0, &mut objects);
            let (path, default) = (entry.path.clone(), entry.default.clone());
            lookups.push(Lookup { place, location, path, default });
        }
        let mut place_of = |name: &Name| match name {
            Name::Column(name) => table.find(name),
            _ => Ok(width
                + variables
                    .iter()
                    .rposition(|known| *known == name)
                    .ok_or("a variable is not set")?),
        };
        let mut assignments = Vec::new();
        for (name, expr) in &mapping.assignments {
            assignments.push((claim(name)?, expr.resolve(&mut place_of)?));
        }
        let filter = mapping.filter.as_ref().map(|expr| expr.resolve(&mut place_of)).transpose()?;
        let by_name = mapping.fields.as_ref().map(|path| {
            let object = object_at(&path.0, &mut objects);
            let columns: Vec<_> = (0..width).filter(|index| !is_set[*index]).collect();
            let named = || columns.iter().map(|index| (table.columns[*index].name.clone(), *index));
            let taken = lookups.iter().filter_map(|lookup| lookup.location.clone());
            let taken = taken.filter(|(within, _)| *within == object).map(|(_, key)| (key, None));
            ByName {
                object,
                path: path.clone(),
                exact: taken.chain(named().map(|(name, index)| (name, Some(index)))).collect(),
                folded: named().map(|(name, index)| (name.to_lowercase(), index)).collect(),
                columns,
            }
        });
        if by_name.is_none() && assignments.is_empty() && variables.len() == lookups.len() {
            return Err("the mapping sets only variables; give a column a value with SET".into());
        }
        let places = width + variables.len();
        Ok(Self { table, decoder, places, objects, lookups, by_name, assignments, filter })
    }

    /// Appends a cell for each column, or none if `WHERE` rejects the row or there is a fault.
    pub fn map(
        &self,
        message: &[u8],
        cells: &mut Vec<Cell>,
        new_fields: &mut NewFields,
    ) -> Result<(), Fault> {
        let start = cells.len();
        cells.resize(start + self.places, None);
        let fill = |document: Node| self.fill(document, &mut cells[start..], new_fields);
        let is_kept = self.decoder.read(message, fill).map_err(Fault::Parser).flatten();
        cells.truncate(if is_kept == Ok(true) { start + self.table.columns.len() } else { start });
        is_kept.map(drop)
    }

    fn fill(
        &self,
        document: Node,
        row: &mut [Cell],
        new_fields: &mut NewFields,
    ) -> Result<bool, Fault> {
        let mut objects: Vec<Option<Members>> = Vec::with_capacity(self.objects.len());
        for location in &self.objects {
            objects.push(find(document, &objects, location).and_then(Node::members));
        }
        for Lookup { place, location, path, default } in &self.lookups {
            let missing =
                || Fault::Parser(format!("it has no {path}, and the mapping gives no DEFAULT"));
            row[*place] = Some(match find(document, &objects, location) {
                Some(node) => self.take(*place, node)?,
                None => default.clone().ok_or_else(missing)?,
            });
        }
        if let Some(by_name) = &self.by_name {
            match &objects[by_name.object] {
                Some(members) => self.take_fields(by_name, members, row, new_fields)?,
                None => self.take_elements(
                    by_name,
                    find(document, &objects, &self.objects[by_name.object]),
                    row,
                )?,
            }
            for &index in &by_name.columns {
                if !self.table.columns[index].has_default {
                    row[index].get_or_insert(Value::Null);
                }
            }
        }
        for (place, expr) in &self.assignments {
            row[*place] = Some(expr.evaluate(row).map_err(|cause| self.unfit(*place, cause))?);
        }
        if let Some(filter) = &self.filter {
            let truth = filter.evaluate(row).and_then(|value| value.truth());
            if truth.map_err(|cause| Fault::Constraint(format!("WHERE: {cause}")))? != Some(true) {
                return Ok(false);
            }
        }
        for (place, (cell, column)) in row.iter_mut().zip(&self.table.columns).enumerate() {
            let fitted = cell.take().map(|value| column.kind.fit(value, self.table.dialect));
            *cell = fitted.transpose().map_err(|cause| self.unfit(place, cause))?;
        }
        Ok(true)
    }

    fn take(&self, place: usize, node: Node) -> Result<Value, Fault> {
        let is_json = self.table.columns.get(place).is_some_and(|column| column.kind == Kind::Json);
        if is_json { node.json_value() } else { node.value() }.map_err(Fault::Parser)
    }

    fn take_fields(
        &self,
        by_name: &ByName,
        members: &Members,
        row: &mut [Cell],
        new_fields: &mut NewFields,
    ) -> Result<(), Fault> {
        for (position, (name, node)) in members.iter().enumerate() {
            // Fields mostly come in the order of their columns.
            let likely = by_name
                .columns
                .get(position)
                .filter(|index| self.table.columns[**index].name == *name);
            let exact =
                likely.map(|index| Some(*index)).or_else(|| by_name.exact.get(&**name).copied());
            let place = exact.or_else(|| {
                let index = *by_name.folded.get(&name.to_lowercase())?;
                let is_free = row[index].is_none()
                    && member(members, &self.table.columns[index].name).is_none();
                is_free.then_some(Some(index))
            });
            match place {
                Some(Some(index)) => row[index] = Some(self.take(index, *node)?),
                Some(None) => {}
                None if new_fields.len() >= MAX_NEW_FIELDS => {}
                None => match Type::of(*node) {
                    Type::Unknown => {}
                    seen => new_fields.entry(name.to_string()).or_default().widen(seen),
                },
            }
        }
        if row[..self.table.columns.len()].iter().all(Option::is_none) {
            let advice = "add a mapping, or set output.value.field to load the payload's fields";
            return Err(Fault::Parser(format!(
                "no field of it has the name of a column; {advice}"
            )));
        }
        Ok(())
    }

    /// A row without names, as from CSV, fills the columns in order.
    fn take_elements(
        &self,
        by_name: &ByName,
        node: Option<Node>,
        row: &mut [Cell],
    ) -> Result<(), Fault> {
        let elements = node.and_then(Node::elements).ok_or_else(|| {
            Fault::Parser(format!(
                "{} is not an object whose fields could be columns",
                by_name.path
            ))
        })?;
        for (&index, node) in by_name.columns.iter().zip(elements) {
            let takes_any_text = matches!(self.table.columns[index].kind, Kind::Text | Kind::Bytes);
            row[index] = Some(match node.value().map_err(Fault::Parser)? {
                Value::Text(text) if !takes_any_text && ["", "NULL", "null"].contains(&&*text) => {
                    Value::Null
                }
                value => value,
            });
        }
        Ok(())
    }

    fn unfit(&self, place: usize, cause: EncodeError) -> Fault {
        Fault::Constraint(format!("column {}: {cause}", self.table.columns[place].name))
    }
}

fn find<'a>(
    document: Node<'a>,
    objects: &[Option<Members<'a>>],
    location: &Location,
) -> Option<Node<'a>> {
    match location {
        Some((object, key)) => member(objects[*object].as_ref()?, key),
        None => Some(document),
    }
}
