//! What becomes of a row whose key is taken. The database computes `ON DUPLICATE KEY UPDATE`, from
//! SQL that is written anew from the expression's tree, so a config cannot smuggle in its own.

use offtake_core::config::{Config, Problems};

use crate::cursor::{Cursor, Parsed, located};
use crate::expression::{Expr, Name};
use crate::mapping::{assignments, read_key};
use crate::{Dialect, Table, Value, keys};

pub enum OnDuplicate {
    Error,
    Replace,
    Skip,
    Update(Updates),
}

pub struct Updates(Vec<(String, Expr<Name>)>);

impl Updates {
    pub(crate) fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        let value = |cursor: &mut Cursor| {
            let at = cursor.location();
            let expr = Expr::parse(cursor, |name| match name {
                Name::Variable(name) => Err(format!("{name} is gone by now; use VALUES(column)")),
                _ => Ok(()),
            })?;
            let written =
                expr.resolve(&mut |_| Ok(String::new())).and_then(|e| write(&e, Dialect::MySql));
            written.map(|_| expr).map_err(|message| located(at, message))
        };
        assignments(cursor, value).map(Self)
    }

    fn write(&self, table: &Table) -> Parsed<Vec<String>> {
        let column = |name: &str| table.find(name).map(|index| table.quoted_column(index));
        let mut spell = |name: &Name| match (name, table.dialect) {
            (Name::Incoming(name), Dialect::MySql) => Ok(format!("VALUES({})", column(name)?)),
            (Name::Incoming(name), _) => Ok(format!("excluded.{}", column(name)?)),
            (Name::Column(name) | Name::Variable(name), _) => {
                Ok(format!("{}.{}", table.quoted(), column(name)?))
            }
        };
        let assign = |(name, expr): &(String, Expr<Name>)| {
            Ok(format!("{} = {}", column(name)?, write(&expr.resolve(&mut spell)?, table.dialect)?))
        };
        self.0.iter().map(assign).collect()
    }
}

impl OnDuplicate {
    pub fn read(config: &Config, problems: &mut Problems) -> Self {
        let updates = read_key(config, &keys::UPDATE, problems, Updates::parse);
        match (config.choice(&keys::ON_DUPLICATE), updates) {
            ("error", Some(updates)) => Self::Update(updates),
            (other, Some(_)) => {
                let message = format!("cannot be combined with {other} for duplicates; keep one");
                problems.error(keys::UPDATE.name, message);
                Self::Error
            }
            ("replace", None) => Self::Replace,
            ("skip", None) => Self::Skip,
            _ => Self::Error,
        }
    }

    /// The verb of a statement that inserts into `table`, and the clause after its values.
    pub fn clauses(&self, table: &Table) -> Result<(&'static str, String), String> {
        let updates = match (self, table.dialect) {
            (Self::Error, _) => return Ok(("INSERT", String::new())),
            (Self::Replace, Dialect::Sqlite | Dialect::MySql) => {
                return Ok(("REPLACE", String::new()));
            }
            (Self::Skip, Dialect::Sqlite | Dialect::Postgres) => {
                return Ok(("INSERT", "ON CONFLICT DO NOTHING".into()));
            }
            // INSERT IGNORE would also bend values to fit.
            (Self::Skip, Dialect::MySql) => {
                let index = table.columns.iter().position(|column| !column.is_generated);
                vec![format!("{0} = {0}", table.quoted_column(index.unwrap_or(0)))]
            }
            (Self::Replace, Dialect::Postgres) => (0..table.columns.len())
                .filter(|index| !table.columns[*index].is_generated)
                .map(|index| format!("{0} = excluded.{0}", table.quoted_column(index)))
                .collect(),
            (Self::Update(updates), _) => updates.write(table)?,
        }
        .join(", ");
        let clause = match table.dialect {
            Dialect::MySql => format!("ON DUPLICATE KEY UPDATE {updates}"),
            Dialect::Sqlite => format!("ON CONFLICT DO UPDATE SET {updates}"),
            Dialect::Postgres if table.key.is_empty() => String::new(),
            Dialect::Postgres => {
                format!("ON CONFLICT ({}) DO UPDATE SET {updates}", table.column_list(&table.key))
            }
        };
        Ok(("INSERT", clause))
    }
}

fn write(expr: &Expr<String>, dialect: Dialect) -> Parsed<String> {
    let (function, arguments) = match expr {
        Expr::Name(column) => return Ok(column.clone()),
        Expr::Constant(Value::Text(text)) => return Ok(dialect.literal(text)),
        Expr::Constant(Value::Bool(value)) => return Ok(value.to_string()),
        Expr::Constant(value) => return Ok(value.display().unwrap_or("NULL".into())),
        Expr::Call(function, arguments) => (function.name(), arguments),
    };
    let parts = arguments.iter().map(|expr| write(expr, dialect)).collect::<Parsed<Vec<_>>>()?;
    let called = |name: &str| format!("{name}({})", parts.join(", "));
    let between = |operator: &str| format!("({})", parts.join(&format!(" {operator} ")));
    Ok(match (function, dialect) {
        ("+" | "-" | "*" | "%" | "=" | "<>" | "<" | "<=" | ">" | ">=" | "AND" | "OR", _) => {
            between(function)
        }
        ("/", _) => between("* 1.0 /"),
        ("NOT", _) => format!("(NOT {})", parts[0]),
        ("ISNULL", _) => format!("({} IS NULL)", parts[0]),
        ("NOW", _) => "CURRENT_TIMESTAMP".into(),
        ("CONCAT", Dialect::Sqlite | Dialect::Postgres) => between("||"),
        ("GREATEST", Dialect::Sqlite) => called("MAX"),
        ("LEAST", Dialect::Sqlite) => called("MIN"),
        (
            "CONCAT" | "GREATEST" | "LEAST" | "COALESCE" | "NULLIF" | "ABS" | "UPPER" | "LOWER",
            _,
        ) => called(function),
        ("CASE" | "IF", _) => {
            let branch = |pair: &[String]| match pair {
                [condition, result] => format!("WHEN {condition} THEN {result}"),
                otherwise => format!("ELSE {}", otherwise[0]),
            };
            format!("(CASE {} END)", parts.chunks(2).map(branch).collect::<Vec<_>>().join(" "))
        }
        _ => return Err(format!("{function} is not supported in ON DUPLICATE KEY UPDATE")),
    })
}
