use std::collections::HashMap;

use offtake_core::{Error, Result};
use offtake_sql::{Column, Kind, Table};
use serde::Deserialize;
use tokio_postgres::types::{Kind as Structure, Type};

use super::{Referrer, add_keys};
use crate::{Database, Reply};

/// A column that the role may not set is left out of an insert, like one with a default.
const RELATION: &str = "
    SELECT json_build_object(
        'is_view', relkind = 'v',
        'takes_copy', relkind <> 'v' AND NOT relhasrules AND NOT row_security_active(c.oid),
        'has_policies', row_security_active(c.oid),
    'columns', ARRAY(
            SELECT json_build_object(
                'name', attname, 'declared', format_type(atttypid, atttypmod), 'oid', atttypid::int8, 'modifier', atttypmod,
                'has_default', atthasdef OR attidentity <> '' OR NOT has_column_privilege(c.oid, attnum, 'INSERT'),
                'is_nullable', NOT attnotnull, 'is_generated', attgenerated <> '', 'is_identity', attidentity = 'a',
                'number', attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        'indexes', ARRAY(
            SELECT json_build_object(
                'is_usable', indisvalid AND indimmediate AND indpred IS NULL AND NOT indisexclusion,
                'numbers', (indkey::int2[])[0 : indnkeyatts - 1])
            FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion) ORDER BY NOT indisprimary, indexrelid)
    )::text
    FROM pg_class c WHERE oid = to_regclass(?)";
const TYPES: &str = "
    SELECT json_build_object(
        'oid', oid::int8, 'name', typname, 'base', typbasetype::int8, 'modifier', typtypmod,
        'element', CASE WHEN typcategory = 'A' THEN typelem::int8 ELSE 0 END, 'delimiter', typdelim,
        'has_default', typdefaultbin IS NOT NULL, 'is_composite', typtype = 'c', 'is_base', typtype = 'b',
        'fields', ARRAY(
            SELECT json_build_array(attname, atttypid::int8, atttypmod) FROM pg_attribute
            WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
    )::text
    FROM pg_type WHERE oid = ANY (?::oid[])";
/// What a type's modifier is offset by.
const HEADER: i32 = 4;

#[derive(Deserialize)]
struct Relation {
    is_view: bool,
    takes_copy: bool,
    has_policies: bool,
    columns: Vec<Attribute>,
    indexes: Vec<Index>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    declared: String,
    oid: u32,
    modifier: i32,
    has_default: bool,
    is_nullable: bool,
    is_generated: bool,
    is_identity: bool,
    number: i16,
}

#[derive(Deserialize)]
struct Index {
    is_usable: bool,
    /// Zero for an expression.
    numbers: Vec<i16>,
}

/// A type that is not built in. `base` is a domain's, and `element` an array's; otherwise they are zero.
#[derive(Deserialize)]
struct UserType {
    oid: u32,
    name: String,
    base: u32,
    modifier: i32,
    element: u32,
    delimiter: char,
    has_default: bool,
    is_composite: bool,
    is_base: bool,
    fields: Vec<(String, u32, i32)>,
}

fn parse<T: for<'a> Deserialize<'a>>([json]: [String; 1]) -> Result<T> {
    serde_json::from_str(&json)
        .map_err(|error| Error::fatal(format!("cannot read the catalog: {error}")))
}

/// Fails if a table of this name lies in a schema that the role may not use. The search path skips those.
pub async fn check_schemas(database: &mut Database, name: &str) -> Result<()> {
    let sql = "SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = ? AND NOT has_schema_privilege(n.oid, 'USAGE')";
    match database.ask(sql, [name.into()]).await?.texts().next() {
        Some([schema]) => Err(Error::denied(format!("permission denied for schema {schema}"))),
        None => Ok(()),
    }
}

pub async fn describe(database: &mut Database, table: &mut Table) -> Result<()> {
    let found = database.ask(RELATION, [table.quoted().into()]).await?.texts().next();
    let Some(relation) = found.map(parse::<Relation>).transpose()? else {
        return Ok(());
    };
    let types =
        user_types(database, relation.columns.iter().map(|column| column.oid).collect()).await?;
    let mut parts = Vec::new();
    for (place, index) in relation.indexes.iter().enumerate() {
        for number in &index.numbers {
            let column =
                relation.columns.iter().find(|column| index.is_usable && column.number == *number);
            parts.push([
                place.to_string(),
                column.map(|column| column.name.clone()).unwrap_or_default(),
            ]);
        }
    }
    for column in relation.columns {
        table.columns.push(Column {
            kind: kind_of(column.oid, column.modifier, &types),
            has_default: column.has_default
                || types.get(&column.oid).is_some_and(|own| own.has_default),
            name: column.name,
            declared: column.declared,
            is_nullable: column.is_nullable,
            is_generated: column.is_generated,
            is_identity: column.is_identity,
            is_invisible: false,
        });
    }
    add_keys(table, &parts);
    table.has_policies = relation.has_policies;
    (table.is_view, table.takes_copy) = (relation.is_view, relation.takes_copy);
    Ok(())
}

/// Those of `wanted` that are not built in, and all that they are made of.
async fn user_types(
    database: &mut Database,
    mut wanted: Vec<u32>,
) -> Result<HashMap<u32, UserType>> {
    let mut types = HashMap::new();
    loop {
        wanted
            .retain(|oid| *oid != 0 && Type::from_oid(*oid).is_none() && !types.contains_key(oid));
        if wanted.is_empty() {
            return Ok(types);
        }
        let list: Vec<_> = wanted.drain(..).map(|oid| oid.to_string()).collect();
        for row in database.ask(TYPES, [format!("{{{}}}", list.join(",")).into()]).await?.texts() {
            let found: UserType = parse(row)?;
            wanted.extend(
                found.fields.iter().map(|(_, oid, _)| *oid).chain([found.base, found.element]),
            );
            types.insert(found.oid, found);
        }
    }
}

fn kind_of(oid: u32, modifier: i32, types: &HashMap<u32, UserType>) -> Kind {
    let array = |element, delimiter| Kind::Array {
        element: Box::new(kind_of(element, modifier, types)),
        delimiter,
    };
    if let Some(own) = types.get(&oid) {
        let field = |(name, oid, modifier): &(String, u32, i32)| {
            (name.clone(), kind_of(*oid, *modifier, types))
        };
        return match own.name.as_str() {
            _ if own.base != 0 => kind_of(own.base, own.modifier, types),
            _ if own.element != 0 => array(own.element, own.delimiter),
            _ if own.is_composite => Kind::Composite(own.fields.iter().map(field).collect()),
            "hstore" if own.is_base => Kind::Hstore,
            _ => Kind::Other,
        };
    }
    let Some(built_in) = Type::from_oid(oid) else {
        return Kind::Other;
    };
    match built_in {
        Type::BOOL => Kind::Bool,
        Type::INT2 | Type::INT4 | Type::INT8 => Kind::Integer,
        Type::NUMERIC => {
            // The scale is the low 11 bits, and may be negative.
            let size = |packed: i32| (i64::from(packed >> 16), i64::from(packed << 21 >> 21));
            Kind::Decimal {
                size: (modifier >= HEADER).then(|| size(modifier - HEADER)),
                kept_as_float: false,
            }
        }
        Type::FLOAT4 | Type::FLOAT8 => Kind::Float { is_single: built_in == Type::FLOAT4 },
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::CHAR | Type::NAME => Kind::Text,
        Type::JSON | Type::JSONB => Kind::Json,
        Type::BYTEA => Kind::Bytes,
        Type::TIMESTAMP => Kind::Timestamp,
        Type::TIMESTAMPTZ => Kind::Instant,
        Type::DATE => Kind::Date,
        Type::TIME | Type::TIMETZ => Kind::Time,
        Type::INTERVAL => Kind::Interval,
        Type::BIT => Kind::Bits(modifier.try_into().ok()),
        Type::VARBIT => Kind::Bits(None),
        Type::POINT
        | Type::LSEG
        | Type::BOX
        | Type::PATH
        | Type::POLYGON
        | Type::CIRCLE
        | Type::LINE => Kind::Shape { is_path: built_in == Type::PATH },
        Type::INT2_VECTOR | Type::OID_VECTOR => Kind::Other,
        Type::BOX_ARRAY => array(Type::BOX.oid(), ';'),
        _ => match built_in.kind() {
            Structure::Array(element) => array(element.oid(), ','),
            _ => Kind::Other,
        },
    }
}

pub async fn references(database: &mut Database, table: &Table, by: Referrer) -> Result<Reply> {
    let sql = match by {
        Referrer::Any => "SELECT conname::text FROM pg_constraint WHERE confrelid = to_regclass(?)",
        Referrer::Itself => {
            "SELECT conname::text FROM pg_constraint WHERE conrelid = to_regclass(?) AND confrelid = conrelid"
        }
    };
    database.ask(sql, [table.quoted().into()]).await
}
