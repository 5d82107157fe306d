//! `CREATE TABLE` and `CREATE VIEW`, with Feldera's `WITH ('connectors' = '[...]')`.

use offtake_core::Fields;
use sqlparser::tokenizer::Token;

use crate::cursor::{Cursor, Parsed, located};
use crate::{Dialect, ddl};

const NOT_AN_ENGINE: &str = "a view with connectors is SELECT <columns> FROM <one table> [WHERE ...]; \
    joins, aggregates, subqueries and computed columns are not supported, since Offtake is not a view engine";

/// One element of `connectors`.
pub struct Connector {
    pub name: Option<String>,
    pub is_paused: bool,
    /// Its `transport`, its `format` and whatever else it has.
    pub block: Fields,
}

pub struct NewTable {
    pub name: String,
    pub if_not_exists: bool,
    /// The statement as it was written, less its connectors.
    pub as_written: String,
    pub respelt: String,
    pub connectors: Vec<Connector>,
}

pub struct View {
    pub name: String,
    pub if_not_exists: bool,
    pub table: String,
    /// What the condition calls the table.
    pub alias: String,
    /// Each column of the table with its name in the view; empty for `*`.
    pub columns: Vec<(String, String)>,
    /// In the database's own dialect.
    pub condition: Option<String>,
    pub connectors: Vec<Connector>,
}

impl NewTable {
    /// Starts after `CREATE TABLE`. `None` if it has no list of columns.
    pub(crate) fn parse(cursor: &mut Cursor, database: Dialect) -> Parsed<Option<Self>> {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let Ok(name) = cursor.dotted_name(database) else {
            return Ok(None);
        };
        let head = ddl::requote(cursor, 0..cursor.at, database);
        let Some(items) = ddl::items(cursor) else {
            return Ok(None);
        };
        let items: Vec<_> =
            items.into_iter().filter_map(|item| ddl::item(cursor, item, database)).collect();
        let tail = cursor.at;
        let has_properties =
            cursor.is("WITH (") && matches!(cursor.token(tail + 2), Token::SingleQuotedString(_));
        let (connectors, end) = match has_properties {
            true => (properties(cursor)?, cursor.finish().map(|()| tail)?),
            false => (Vec::new(), cursor.end()),
        };
        let respelt =
            format!("{head} ({}) {}", items.join(", "), ddl::requote(cursor, tail..end, database));
        let as_written = cursor.source(0..end).into();
        Ok(Some(Self { name, if_not_exists, as_written, respelt, connectors }))
    }
}

impl View {
    /// Starts after `CREATE VIEW`.
    pub(crate) fn parse(cursor: &mut Cursor, database: Dialect) -> Parsed<Self> {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let name = cursor.dotted_name(database)?;
        let connectors = properties(cursor)?;
        cursor.expect("AS")?;
        let selected =
            Self::parse_select(cursor, database).map_err(|_| cursor.error(NOT_AN_ENGINE))?;
        Ok(Self { name, if_not_exists, connectors, ..selected })
    }

    fn parse_select(cursor: &mut Cursor, database: Dialect) -> Parsed<Self> {
        cursor.expect("SELECT")?;
        let refuse = |cursor: &mut Cursor, word| match (cursor.at..cursor.end())
            .find(|index| cursor.is_at(*index, word))
        {
            Some(index) => {
                cursor.at = index;
                Err(String::new())
            }
            None => Ok(()),
        };
        refuse(cursor, "SELECT")?;
        if cursor.is("DISTINCT") {
            refuse(cursor, "DISTINCT")?;
        }
        let renamed = |cursor: &mut Cursor, name: &str| {
            let is_named = cursor.eat("AS")
                || matches!(cursor.peek(), Token::Word(_))
                    && !cursor.is("FROM")
                    && !cursor.is("WHERE");
            if is_named { cursor.name_in(database) } else { Ok(name.to_owned()) }
        };
        let last_part = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let columns = match cursor.eat("*") {
            true => Vec::new(),
            false => cursor.separated(",", |cursor| {
                let column = cursor
                    .separated(".", |cursor| cursor.name_in(database))?
                    .pop()
                    .unwrap_or_default();
                renamed(cursor, &column).map(|name| (column, name))
            })?,
        };
        cursor.expect("FROM")?;
        let table = cursor.dotted_name(database)?;
        let alias = renamed(cursor, &last_part(&table))?;
        let mut condition = None;
        if cursor.eat("WHERE") {
            let start = cursor.at;
            cursor.syntax_tree()?;
            condition = Some(ddl::requote(cursor, start..cursor.at, database));
        }
        cursor.finish()?;
        let (name, connectors) = (String::new(), Vec::new());
        Ok(Self { name, if_not_exists: false, table, alias, columns, condition, connectors })
    }
}

fn properties(cursor: &mut Cursor) -> Parsed<Vec<Connector>> {
    cursor.expect("WITH (")?;
    let lists = cursor.separated(",", |cursor| {
        let (at, name) = (cursor.location(), cursor.string()?);
        cursor.expect("=")?;
        match name.as_str() {
            "connectors" => connectors(cursor),
            // Every table and view here can be queried.
            "materialized" => cursor.string().map(|_| Vec::new()),
            _ => Err(located(at, format!("the property {name} is not supported"))),
        }
    })?;
    cursor.expect(")")?;
    Ok(lists.into_iter().flatten().collect())
}

fn connectors(cursor: &mut Cursor) -> Parsed<Vec<Connector>> {
    let at = cursor.location();
    let blocks: Vec<Fields> = serde_json::from_value(cursor.json()?)
        .map_err(|_| located(at, "expected a JSON array of connectors"))?;
    let connector = |mut block: Fields| Connector {
        name: block.remove("name").and_then(|name| name.as_str().map(Into::into)),
        is_paused: block.remove("paused") == Some(true.into()),
        block,
    };
    Ok(blocks.into_iter().map(connector).collect())
}
