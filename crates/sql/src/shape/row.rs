//! Applies the mapping list, `SET` and `WHERE` to one row.

use std::borrow::Cow;
use std::cell::Cell;

use offtake_value::{Datum, Field, Type, Value as Typed, json};

use super::{Shape, Shaped, Types};
use crate::expression::{Expr, Name, check_size};
use crate::mapping::find_named;
use crate::metadata::Metadata;
use crate::typed::datum_of;
use crate::{EncodeError, Node, Origin, Value, debezium};

pub struct Shaping<'r, 'a> {
    pub shape: &'a Shape,
    pub types: Option<&'a Types>,
    pub origin: Option<Origin<'r>>,
    /// Whether what cannot be found or computed is null.
    pub is_lenient: bool,
    pub row: &'r Datum<'a>,
    /// The values of the assignments so far.
    pub computed: Vec<Datum<'a>>,
    /// Whether each of those read a null, and whether the expression at hand has.
    pub read_nulls: Vec<bool>,
    pub has_read_null: Cell<bool>,
}

impl<'r, 'a> Shaping<'r, 'a> {
    pub fn new(
        shape: &'a Shape,
        types: Option<&'a Types>,
        origin: Option<Origin<'r>>,
        is_lenient: bool,
        row: &'r Datum<'a>,
    ) -> Self {
        let (computed, read_nulls, has_read_null) = Default::default();
        Self { shape, types, origin, is_lenient, row, computed, read_nulls, has_read_null }
    }

    /// `None` for a row that `WHERE` rejects, unless those are wanted.
    pub fn finish(&mut self, wants_rejected: bool) -> Result<Option<Shaped<'a>>, EncodeError> {
        let Shape { mapping, key, topic, .. } = self.shape;
        let mut size = 0;
        for (index, (name, expr)) in mapping.assignments.iter().enumerate() {
            let schema = self.types.map(|types| &types.assignments[index]);
            let datum = self.evaluate(expr).and_then(|value| {
                size += value.size();
                check_size(size)?;
                datum_of(value, schema)
            });
            self.read_nulls.push(self.has_read_null.get());
            self.computed.push(datum.map_err(|cause| format!("column {name}: {cause}"))?);
        }
        let passes = match &mapping.filter {
            Some(filter) => self
                .evaluate(filter)
                .and_then(|value| value.truth())
                .map_err(|cause| format!("row.where: {cause}"))?,
            None => Some(true),
        };
        if passes != Some(true) && !wants_rejected {
            return Ok(None);
        }
        let key = key.as_ref().map(|key| {
            let value = self.address(key)?;
            Ok((value.clone(), datum_of(value, self.types.and_then(|types| types.key.as_ref()))?))
        });
        let topic = topic.as_ref().map(|topic| self.address(topic));
        Ok(Some(Shaped {
            key: key.transpose().map_err(|cause: EncodeError| format!("row.key: {cause}"))?,
            topic: topic.transpose().map_err(|cause| format!("row.topic: {cause}"))?,
            row: self.columns()?,
            passes,
        }))
    }

    /// The fields that go by their names, then the list's columns, then the computed ones.
    pub fn columns(&mut self) -> Result<Datum<'a>, EncodeError> {
        let mapping = &self.shape.mapping;
        let mut named: Vec<Field> = Vec::new();
        for (index, entry) in mapping.entries.iter().enumerate() {
            if let Name::Column(name) = &entry.target {
                named.push((name.into(), self.entry(index)?.into_owned()));
            }
        }
        named.extend(
            mapping.assignments.iter().map(|(name, _)| name.into()).zip(self.computed.drain(..)),
        );
        let mut fields = match &mapping.fields {
            Some(path) if path.0.is_empty() && named.is_empty() => return Ok(self.row.clone()),
            Some(path) => match find(self.row, &path.0)
                .and_then(|object| fields_of(object.into_owned()))
            {
                Some(fields) => fields,
                None if self.is_lenient && self.origin.is_some() => Vec::new(),
                None => {
                    return Err(format!("{path} is not an object whose fields could be columns"));
                }
            },
            None => Vec::new(),
        };
        for (name, datum) in named {
            // As a table's column would, it replaces a field of its name in any case, and each repeat of that.
            let place = find_named(&fields, &name, |(own, _)| own);
            let replaced = place.map_or(name, |place| fields[place].0.clone());
            let mut matching = fields.iter_mut().filter(|(own, _)| *own == replaced).peekable();
            match matching.peek() {
                Some(_) => matching.for_each(|(_, field)| *field = datum.clone()),
                None => fields.push((replaced, datum)),
            }
        }
        Ok(Datum { name: self.row.name, ..Datum::structure(fields) })
    }

    fn entry(&self, index: usize) -> Result<Cow<'r, Datum<'a>>, EncodeError> {
        let entry = &self.shape.mapping.entries[index];
        let schema = self.types.map(|types| &types.entries[index]);
        match (find(self.row, &entry.path.0), schema) {
            (Some(found), None) => Ok(found),
            (Some(found), Some(schema)) if schema.kind == Type::Json => {
                Ok(Cow::Owned(Datum::of(schema, Datum::json(json::to_string(&found)).value)))
            }
            (Some(found), Some(schema)) if found.optional == schema.optional => Ok(found),
            (Some(found), Some(schema)) => {
                Ok(Cow::Owned(found.into_owned().optional(schema.optional)))
            }
            (None, _) => match entry
                .default
                .clone()
                .or(self.may_lack(&entry.path.0).then_some(Value::Null))
            {
                Some(default) => datum_of(default, schema).map(Cow::Owned),
                None => Err(format!("it has no {}, and the mapping gives no DEFAULT", entry.path)),
            },
        }
    }

    /// A path through a typed row's null record leads to a null, as in SQL.
    fn may_lack(&self, path: &[String]) -> bool {
        let is_null = |end| find(self.row, &path[..end]).is_some_and(|own| own.is_null());
        self.is_lenient || self.types.is_some() && (1..path.len()).any(is_null)
    }

    /// A key or a topic. In a deleted row a null may only mean that the value was not logged, and
    /// whatever was made of it would then be another row's address.
    fn address(&self, expr: &Expr<Name>) -> Result<Value, EncodeError> {
        let value = self.evaluate(expr)?;
        Ok(if self.is_lenient && self.has_read_null.get() { Value::Null } else { value })
    }

    fn evaluate(&self, expr: &Expr<Name>) -> Result<Value, EncodeError> {
        self.has_read_null.set(false);
        let read = |name: &Name| {
            let value = self.value_of(name);
            self.has_read_null
                .update(|earlier| earlier || matches!(value, Ok(Value::Null) | Err(_)));
            value
        };
        match expr.evaluate_with(&read) {
            Err(_) if self.is_lenient => Ok(Value::Null),
            outcome => outcome,
        }
    }

    fn value_of(&self, name: &Name) -> Result<Value, EncodeError> {
        let mapping = &self.shape.mapping;
        if let Some(index) =
            mapping.assignment_for(name).filter(|index| *index < self.computed.len())
        {
            self.has_read_null.update(|earlier| earlier || self.read_nulls[index]);
            return Node::typed(&self.computed[index]).value();
        }
        if let Some(index) = mapping.entry_for(name) {
            return available(Node::typed(&*self.entry(index)?));
        }
        if let Some((metadata, origin)) = Metadata::named(name).zip(self.origin) {
            return Ok(metadata.of(origin));
        }
        let spread = mapping.fields.as_ref().and_then(|path| find(self.row, &path.0));
        for object in spread.as_deref().into_iter().chain([self.row]) {
            let members = Node::typed(object).members().unwrap_or_default();
            if let Some(index) = find_named(&members, name.text(), |(own, _)| own) {
                return available(members[index].1);
            }
        }
        // A mistyped name would otherwise filter out every row, and say nothing.
        if !self.is_lenient && self.shape.missing_names.for_name(name.text()) {
            tracing::warn!(
                "a row has no field {:?}, so the row.* keys read it as null",
                name.text()
            );
        }
        Ok(Value::Null)
    }
}

fn available(node: Node) -> Result<Value, EncodeError> {
    if debezium::is_unavailable(node) {
        return Err(
            "it reads a value that the event lacks; give the source table REPLICA IDENTITY FULL"
                .into(),
        );
    }
    node.value()
}

fn find<'r, 'a>(datum: &'r Datum<'a>, keys: &[String]) -> Option<Cow<'r, Datum<'a>>> {
    let Some((key, rest)) = keys.split_first() else {
        return Some(Cow::Borrowed(datum));
    };
    let datum = if datum.kind.has_rival_records() { datum } else { datum.resolved() };
    let child = match &datum.value {
        Typed::Array(items) => items.get(key.parse::<usize>().ok()?)?,
        Typed::Map(entries) => {
            let is_sought = |own: &Datum| {
                Node::typed(own).value().is_ok_and(|own| own.display().as_ref() == Some(key))
            };
            &entries.iter().rfind(|(own, _)| is_sought(own))?.1
        }
        Typed::Json(text) => {
            let Node::Json(found) =
                keys.iter().try_fold(Node::Json(text), |node, key| node.child(key))?
            else {
                return None;
            };
            return Some(Cow::Owned(Datum::json(found.to_owned())));
        }
        _ => datum.field(key)?,
    };
    find(child, rest)
}

/// An array's elements are named `c0`, `c1` and so on.
fn fields_of(mut object: Datum) -> Option<Vec<Field>> {
    json::open(&mut object);
    match object.value {
        Typed::Struct(fields) => Some(fields),
        Typed::Json(text) => {
            let field = |(index, json): (usize, &str)| {
                (format!("c{index}").into(), Datum::json(json.to_owned()))
            };
            Some(json::elements(&text)?.into_iter().enumerate().map(field).collect())
        }
        _ => None,
    }
}
