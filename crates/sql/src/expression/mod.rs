//! Expressions, as trees in which every operator is a function.

mod function;
mod functions;
mod numbers;
mod patterns;
pub mod sql;
mod strings;
pub mod time;
pub mod types;

use std::cell::Cell;

use sqlparser::ast::{self, Expr as Tree, FunctionArg, FunctionArgExpr, FunctionArguments};

pub use self::function::Function;
use crate::cursor::{Cursor, Parsed, located};
use crate::{EncodeError, Value};

const DEEPEST: usize = 100;
/// `BETWEEN` and `CASE` repeat an operand, so nesting them doubles the tree at each level.
const MAX_NODES: usize = 50_000;
/// The most that an expression may hold at once, and that the expressions of one row may compute.
const MAX_MEBIBYTES: usize = 64;
const IMPLIED: &str = "field ";

/// `N` is what stands for a name: the name itself, and later its place in a row.
#[derive(Clone)]
pub enum Expr<N> {
    Constant(Value),
    Name(N),
    Call(&'static Function, Vec<Expr<N>>),
}

#[derive(Clone, PartialEq, Eq)]
pub enum Name {
    /// In lower case, with its `@`.
    Variable(String),
    Column(String),
    /// `VALUES(column)`.
    Incoming(String),
}

impl Name {
    pub fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        let is_variable = cursor.keyword(cursor.at).starts_with('@');
        cursor.name().map(|name| Self::new(name, is_variable))
    }

    /// The variable through which `SET` reads a field by its bare name. No user can write it.
    pub fn implied(field: &str) -> Self {
        Self::Variable(format!("{IMPLIED}{field}"))
    }

    pub fn is_implied(&self) -> bool {
        matches!(self, Self::Variable(name) if name.starts_with(IMPLIED))
    }

    pub fn text(&self) -> &str {
        let (Self::Variable(text) | Self::Column(text) | Self::Incoming(text)) = self;
        text
    }

    fn new(name: String, is_variable: bool) -> Self {
        if is_variable { Self::Variable(name.to_lowercase()) } else { Self::Column(name) }
    }
}

impl<N> Expr<N> {
    pub fn resolve<M>(&self, find: &mut impl FnMut(&N) -> Parsed<M>) -> Parsed<Expr<M>> {
        Ok(match self {
            Self::Constant(value) => Expr::Constant(value.clone()),
            Self::Name(name) => Expr::Name(find(name)?),
            Self::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| argument.resolve(find));
                Expr::Call(function, arguments.collect::<Parsed<_>>()?)
            }
        })
    }

    pub fn evaluate_with(
        &self,
        value_of: &impl Fn(&N) -> Result<Value, EncodeError>,
    ) -> Result<Value, EncodeError> {
        self.evaluate_within(&Cell::new(0), value_of)
    }

    /// `held` is the bytes of the arguments that the calls around this one have computed so far.
    fn evaluate_within(
        &self,
        held: &Cell<usize>,
        value_of: &impl Fn(&N) -> Result<Value, EncodeError>,
    ) -> Result<Value, EncodeError> {
        let before = held.get();
        let value = match self {
            Self::Constant(value) => value.clone(),
            Self::Name(name) => value_of(name)?,
            Self::Call(function, arguments) => function
                .call(arguments.len(), &|index| arguments[index].evaluate_within(held, value_of))?,
        };
        held.set(before + value.size());
        check_size(held.get())?;
        Ok(value)
    }

    pub fn visit(&self, look: &mut impl FnMut(&N)) {
        match self {
            Self::Constant(_) => {}
            Self::Name(name) => look(name),
            Self::Call(_, arguments) => arguments.iter().for_each(|argument| argument.visit(look)),
        }
    }

    pub fn reads(&self, is_sought: &impl Fn(&N) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |name| found |= is_sought(name));
        found
    }

    pub fn reads_clock(&self) -> bool {
        let Self::Call(function, arguments) = self else {
            return false;
        };
        matches!(
            (function.name(), arguments.len()),
            ("NOW" | "CURRENT_DATE", _) | ("UNIX_TIMESTAMP", 0)
        ) || arguments.iter().any(Self::reads_clock)
    }

    /// A key for a JSON function that looks like a JSONPath.
    pub fn json_path(&self) -> Option<&String> {
        let Self::Call(function, arguments) = self else {
            return None;
        };
        arguments.iter().find_map(|argument| match argument {
            Self::Constant(Value::Text(key)) if function.name().starts_with("JSON_") => {
                is_json_path(key).then_some(key)
            }
            inner => inner.json_path(),
        })
    }
}

pub fn check_size(bytes: usize) -> Result<(), EncodeError> {
    if bytes > MAX_MEBIBYTES << 20 {
        return Err(format!("the computed values take more than the limit of {MAX_MEBIBYTES} MiB"));
    }
    Ok(())
}

pub fn is_json_path(key: &str) -> bool {
    key == "$" || key.starts_with("$.") || key.starts_with("$[")
}

impl Expr<usize> {
    pub fn evaluate(&self, row: &[Option<Value>]) -> Result<Value, EncodeError> {
        self.evaluate_with(&|place| Ok(row[*place].clone().unwrap_or(Value::Null)))
    }
}

impl Expr<Name> {
    /// `allow` says why a name cannot be used here, if it cannot.
    pub fn parse(cursor: &mut Cursor, mut allow: impl FnMut(&Name) -> Parsed<()>) -> Parsed<Self> {
        let at = cursor.location();
        let compiled = compile(&cursor.syntax_tree()?, 0, &Cell::new(0));
        let checked = compiled.and_then(|expr| expr.resolve(&mut allow).map(|_| expr));
        checked.map_err(|message| located(at, message))
    }

    pub fn constant(cursor: &mut Cursor) -> Parsed<Value> {
        let at = cursor.location();
        let expr = Self::parse(cursor, |_| Ok(()))?;
        let closed = expr.resolve(&mut |_| Err::<usize, _>("expected a literal".to_owned()));
        closed.and_then(|expr| expr.evaluate(&[])).map_err(|message| located(at, message))
    }
}

fn call(name: &str, arguments: Vec<Expr<Name>>) -> Parsed<Expr<Name>> {
    let function = Function::named(name).ok_or_else(|| format!("{name} is not supported"))?;
    if let (true, Some(Expr::Constant(pattern))) = (name.starts_with("REGEXP_"), arguments.get(1)) {
        patterns::compile(pattern, None)?;
    }
    match function.takes(arguments.len()) {
        true => Ok(Expr::Call(function, arguments)),
        false => Err(format!("{name} cannot take {} arguments", arguments.len())),
    }
}

fn compile(tree: &Tree, depth: usize, nodes: &Cell<usize>) -> Parsed<Expr<Name>> {
    if nodes.replace(nodes.get() + 1) >= MAX_NODES {
        return Err(format!(
            "the expression has more than {MAX_NODES} parts; nest BETWEEN and CASE less"
        ));
    }
    if depth > DEEPEST {
        return Err(format!("the expression nests deeper than {DEEPEST} levels"));
    }
    let inner = |tree: &Tree| compile(tree, depth + 1, nodes);
    let apply = |name: &str, trees: &[&Tree]| {
        call(name, trees.iter().map(|tree| inner(tree)).collect::<Parsed<_>>()?)
    };
    let negate =
        |negated: bool, expr: Parsed<_>| if negated { call("NOT", vec![expr?]) } else { expr };
    let is = |tree, truth| {
        let not_not = call("NOT", vec![apply("NOT", &[tree])?])?;
        call("<=>", vec![not_not, Expr::Constant(Value::Bool(truth))])
    };
    let shift = |name, time: &Tree, interval: &ast::Interval| {
        let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
        time::check_unit(&unit)?;
        call(name, vec![inner(time)?, inner(&interval.value)?, Expr::Constant(unit.into())])
    };
    match tree {
        Tree::Nested(tree) => inner(tree),
        Tree::Identifier(name) => {
            let is_variable = name.quote_style.is_none() && name.value.starts_with('@');
            Ok(Expr::Name(Name::new(name.value.clone(), is_variable)))
        }
        Tree::Value(literal) => constant(&literal.value).map(Expr::Constant),
        Tree::UnaryOp { op, expr } => match op.to_string().as_str() {
            sign @ ("-" | "+") => call(sign, vec![Expr::Constant(0.into()), inner(expr)?]),
            name => apply(name, &[expr]),
        },
        Tree::BinaryOp { left, op, right } => match (op.to_string().as_str(), &**right) {
            ("+", Tree::Interval(interval)) => shift("DATE_ADD", left, interval),
            ("-", Tree::Interval(interval)) => shift("DATE_SUB", left, interval),
            ("||", _) => Err("|| differs between databases; use CONCAT or OR".into()),
            (name, _) => apply(name, &[left, right]),
        },
        Tree::IsNull(tree) => apply("ISNULL", &[tree]),
        Tree::IsNotNull(tree) => negate(true, apply("ISNULL", &[tree])),
        Tree::IsTrue(tree) => is(tree, true),
        Tree::IsFalse(tree) => is(tree, false),
        Tree::IsNotTrue(tree) => negate(true, is(tree, true)),
        Tree::IsNotFalse(tree) => negate(true, is(tree, false)),
        Tree::IsNotDistinctFrom(left, right) => apply("<=>", &[left, right]),
        Tree::IsDistinctFrom(left, right) => negate(true, apply("<=>", &[left, right])),
        Tree::Between { expr, negated, low, high } => {
            let bounds = vec![apply(">=", &[expr, low])?, apply("<=", &[expr, high])?];
            negate(*negated, call("AND", bounds))
        }
        Tree::In { expr, target: ast::InTarget::List(list), negated, .. } => {
            negate(*negated, apply("IN", &[&**expr].into_iter().chain(list).collect::<Vec<_>>()))
        }
        Tree::Like { negated, any: false, expr, pattern, escape_char: None } => {
            negate(*negated, apply("LIKE", &[expr, pattern]))
        }
        Tree::RLike { negated, expr, pattern, .. } => {
            negate(*negated, apply("REGEXP_LIKE", &[expr, pattern]))
        }
        Tree::Case { operand, conditions, else_result, .. } => {
            let mut arguments = Vec::new();
            for ast::CaseWhen { condition, result } in conditions {
                arguments.push(match operand {
                    Some(operand) => apply("=", &[operand, condition])?,
                    None => inner(condition)?,
                });
                arguments.push(inner(result)?);
            }
            arguments.push(else_result.as_deref().map_or(Ok(Expr::Constant(Value::Null)), inner)?);
            call("CASE", arguments)
        }
        Tree::Cast { kind: ast::CastKind::DoubleColon, .. } => {
            Err(":: is for the mapping list; in an expression use JSON_EXTRACT_* or CAST".into())
        }
        Tree::Cast { expr, data_type, .. }
        | Tree::Convert { expr, data_type: Some(data_type), .. } => {
            functions::check_cast(&data_type.to_string())?;
            let may_fail = matches!(
                tree,
                Tree::Cast { kind: ast::CastKind::TryCast | ast::CastKind::SafeCast, .. }
            );
            call(
                if may_fail { "TRY_CAST" } else { "CAST" },
                vec![inner(expr)?, Expr::Constant(data_type.to_string().into())],
            )
        }
        Tree::TypedString(ast::TypedString { data_type, value, .. }) => {
            functions::check_cast(&data_type.to_string())?;
            let arguments = [constant(&value.value)?, data_type.to_string().into()];
            call("CAST", arguments.map(Expr::Constant).into())
        }
        Tree::Extract { field, expr, .. } => apply(&field.to_string(), &[expr]),
        Tree::Ceil { expr, .. } => apply("CEIL", &[expr]),
        Tree::Floor { expr, .. } => apply("FLOOR", &[expr]),
        Tree::Position { expr, r#in } => apply("LOCATE", &[expr, r#in]),
        Tree::Substring { expr, substring_from, substring_for, .. } => {
            let trees = [Some(&**expr), substring_from.as_deref(), substring_for.as_deref()];
            apply("SUBSTRING", &trees.into_iter().flatten().collect::<Vec<_>>())
        }
        Tree::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
            apply("TRIM", &[expr])
        }
        Tree::Function(function) if function.over.is_none() && function.filter.is_none() => {
            let name = function.name.to_string().to_ascii_uppercase();
            match (name.as_str(), &arguments(function)?[..]) {
                ("VALUES", [Tree::Identifier(name)]) => {
                    Ok(Expr::Name(Name::Incoming(name.value.clone())))
                }
                ("DATE_ADD", [time, Tree::Interval(by)]) => shift("DATE_ADD", time, by),
                ("DATE_SUB", [time, Tree::Interval(by)]) => shift("DATE_SUB", time, by),
                (name, trees) => apply(name, trees),
            }
        }
        _ => Err(format!("{tree} is not supported")),
    }
}

fn arguments(function: &ast::Function) -> Parsed<Vec<&Tree>> {
    let unsupported = || format!("{function} is not supported");
    match &function.args {
        FunctionArguments::None => Ok(Vec::new()),
        FunctionArguments::List(list) if list.clauses.is_empty() => (list.args.iter())
            .map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
                _ => Err(unsupported()),
            })
            .collect(),
        _ => Err(unsupported()),
    }
}

fn constant(literal: &ast::Value) -> Parsed<Value> {
    match literal {
        ast::Value::Null => Ok(Value::Null),
        ast::Value::Boolean(value) => Ok(Value::Bool(*value)),
        ast::Value::Number(text, _) => Value::from(text.as_str()).exact().map(Value::from),
        ast::Value::SingleQuotedString(text) | ast::Value::DoubleQuotedString(text) => {
            Ok(text.as_str().into())
        }
        _ => Err(format!("the literal {literal} is not supported")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let outcome = Cursor::whole(text, Expr::constant);
        outcome.map_or_else(|error| error, |value| value.display().unwrap_or("NULL".into()))
    }

    #[test]
    fn expressions_have_their_values() {
        let cases = [
            (r#"JSON_EXTRACT_STRING('{"a":[{"b":"x y"}]}', 'a', 0, 'b')"#, "x y"),
            (r#"JSON_EXTRACT_STRING('{"id":7}', 'id')"#, "7"),
            (r#"JSON_EXTRACT_BIGINT('{"n":9007199254740993}', 'n')"#, "9007199254740993"),
            ("JSON_EXTRACT_BIGINT('1.5') + JSON_EXTRACT_BIGINT('true')", "3"),
            (r#"JSON_EXTRACT_DOUBLE('{"n":"99.95"}', 'n')"#, "99.95"),
            (r#"JSON_EXTRACT_JSON('{"a": {"n": 1.10}}', 'a')"#, r#"{"n": 1.10}"#),
            ("JSON_EXTRACT_STRING('not json', 'a')", "NULL"),
            (r#"JSON_EXTRACT_DOUBLE('{"n":"12,50"}', 'n') + JSON_EXTRACT_DOUBLE('"up 7"')"#, "12"),
            (r#"CONCAT(JSON_LENGTH('[1,[2,3]]'), JSON_LENGTH('{"a":{"b":1}}', 'a'))"#, "21"),
            ("JSON_LENGTH('7')", "NULL"),
            ("CONCAT(NULLIF(12.5, 'n/a'), 1 = 'x', 1 <> 'x', 1 IN ('x', '1'))", "12.5011"),
            (
                "COALESCE(TRY_CAST('x' AS SIGNED), TRY_CAST('x' AS DATE), TRY_CAST(100 AS DECIMAL(2)), TRY_CAST('2' AS DOUBLE))",
                "2",
            ),
            (
                "COALESCE(TRY_CAST(-1 AS UNSIGNED), TRY_CAST(1e19 AS SIGNED), TRY_CAST(128 AS TINYINT), CAST('abc' AS CHAR(2)))",
                "ab",
            ),
            ("'a b' REGEXP '[[:<:]]b' AND 'ab' NOT REGEXP '[[:<:]]b'", "1"),
            ("MD5('abc')", "900150983cd24fb0d6963f7d28e17f72"),
            ("SHA1('abc')", "a9993e364706816aba3e25717850c26c9cd0d89d"),
            (
                "CONCAT_WS(' ', LEFT(SHA2('abc', 0), 8), LEFT(SHA2('abc', 384), 8), LEFT(SHA2('abc', 512), 8))",
                "ba7816bf cb00753f ddaf35a1",
            ),
            ("'abc' REGEXP '^a.c$' AND 'abc' NOT RLIKE 'B' AND REGEXP_LIKE('abc', 'B', 'i')", "1"),
            (r"REGEXP_REPLACE('a1b22', '([0-9]+)', '<\1$>')", "a<1$>b22"),
            ("REGEXP_REPLACE('a1b22', '[0-9]', '', 'g')", "ab"),
            (
                "CONCAT(REGEXP_SUBSTR('é1b22', '[0-9]+', 1, 2), REGEXP_INSTR('é1b22', '[0-9]+', 3))",
                "224",
            ),
            ("REGEXP_SUBSTR('abc', 'x*', 1, 99999999999)", "NULL"),
            ("TIMESTAMP('2026-03-31t10:00 +02')", "2026-03-31 08:00:00"),
            ("FROM_BASE64(TO_BASE64('é'))", "é"),
            ("FROM_BASE64('!')", "NULL"),
            ("0.1 + 0.2 = 0.3", "1"),
            ("9223372036854775807 + 1", "9223372036854775808"),
            ("CONCAT(7 / 2, ' ', 7 DIV 2, ' ', -7 % 2)", "3.5000 3 -1"),
            ("1 / 0", "NULL"),
            ("ROUND(2.345, 2) + ABS(-1) + FLOOR(-0.5) + CEIL(0.5)", "3.35"),
            ("NULL AND FALSE", "0"),
            ("NULL OR FALSE", "NULL"),
            ("2 NOT IN (1, NULL)", "NULL"),
            ("'10' > 9 AND '10' < '9' AND 2 BETWEEN 1 AND 3 AND NULL IS NOT TRUE", "1"),
            (r"'a%c' LIKE '_\%%' AND 'abc' NOT LIKE '%b'", "1"),
            ("CASE 2 WHEN 1 THEN 'x' + 1 WHEN 2 THEN 'two' END", "two"),
            ("COALESCE(NULLIF(1, 1), IF(1 <=> NULL, 2, GREATEST(3, 4)))", "4"),
            ("CAST('12345678901234567.891' AS DECIMAL(20, 2))", "12345678901234567.89"),
            ("CAST(' 2.5' AS SIGNED)", "3"),
            ("CONCAT_WS('-', UPPER(SUBSTRING('héllo', 2, 2)), NULL, TRIM(' a '))", "ÉL-a"),
            ("CONCAT(RIGHT('abc', 2), LOCATE('c', 'éc'), LPAD('7', 3, '0'))", "bc2007"),
            (
                "CONCAT(LPAD('x', 6, 'éb'), RPAD('x', 2, 'éb'), LPAD('abc', 2, 'z'), RPAD('x', 3, ''))",
                "ébébéxxéabx",
            ),
            ("SUBSTRING_INDEX(REPLACE('a.b.c', '.', '/'), '/', -2)", "b/c"),
            ("FROM_UNIXTIME(1787208784705 / 1000)", "2026-08-20 06:53:04.705"),
            ("UNIX_TIMESTAMP('1970-01-01T01:00:10+01:00')", "10"),
            ("DATE('2024-01-31' + INTERVAL 1 MONTH)", "2024-02-29"),
            ("DATE_FORMAT(STR_TO_DATE('21/04/2026', '%d/%m/%Y'), '%Y %M %i')", "2026 April 00"),
            ("EXTRACT(YEAR FROM NOW()) > 2000 AND DATEDIFF('2026-01-03', '2026-01-01') = 2", "1"),
        ];
        for (text, value) in cases {
            assert_eq!(shown(text), value, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_computed_is_named() {
        let cases = [
            ("SLEEP(1)", "SLEEP is not supported"),
            ("(SELECT 1)", "(SELECT 1) is not supported"),
            ("'a' REGEXP '('", "not a regular expression"),
            ("SHA2('a', 100)", "224, 256, 384 or 512"),
            ("UPPER()", "UPPER cannot take 0 arguments"),
            ("'x' + 1", "not a number"),
            ("'1e999999999' + 1", "out of range"),
            ("LPAD('a', 99999999999, 'b')", "too long"),
            (&format!("CONCAT({}'')", "LPAD('', 16000000, 'b'), ".repeat(100)), "limit of 64 MiB"),
            ("LPAD('', 9000, 'a') LIKE CONCAT('%', LPAD('', 4000, '_'), 'b')", "too costly"),
            ("'a' REGEXP LPAD('', 70000, 'a')", "longer than 64 KiB"),
            (&format!("{}1{}", "(".repeat(18), " BETWEEN 0 AND 2)".repeat(18)), "50000 parts"),
            ("FROM_UNIXTIME(1e30)", "out of range"),
            (&"1+".repeat(100_000), "4096 tokens"),
            (&format!("{}1", "1+".repeat(500)), "nests deeper"),
        ];
        for (text, cause) in cases {
            assert!(shown(text).contains(cause), "{}", shown(text));
        }
    }
}
