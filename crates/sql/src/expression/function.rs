//! What a function is.

use crate::{EncodeError, Value};

pub type Outcome = Result<Value, EncodeError>;
pub type Argument<'a> = &'a dyn Fn(usize) -> Outcome;

pub const MANY: usize = usize::MAX;

pub struct Function {
    /// Its spellings, divided by spaces.
    names: &'static str,
    least: usize,
    most: usize,
    body: Body,
}

enum Body {
    /// Null if any argument is.
    Strict(fn(&[Value]) -> Outcome),
    /// Takes the number of arguments, and computes only those that it needs.
    Lazy(fn(usize, Argument) -> Outcome),
}

pub const fn strict(
    names: &'static str,
    least: usize,
    most: usize,
    body: fn(&[Value]) -> Outcome,
) -> Function {
    Function { names, least, most, body: Body::Strict(body) }
}

pub const fn lazy(
    names: &'static str,
    least: usize,
    most: usize,
    body: fn(usize, Argument) -> Outcome,
) -> Function {
    Function { names, least, most, body: Body::Lazy(body) }
}

impl Function {
    pub fn is_called(&self, name: &str) -> bool {
        self.names.split(' ').any(|own| own == name)
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    pub fn takes(&self, count: usize) -> bool {
        (self.least..=self.most).contains(&count)
    }

    /// It must take `count` arguments.
    pub fn call(&self, count: usize, argument: Argument) -> Outcome {
        match self.body {
            Body::Lazy(body) => body(count, argument),
            Body::Strict(body) => {
                let values = (0..count).map(argument).collect::<Result<Vec<_>, _>>()?;
                if values.iter().any(Value::is_null) {
                    return Ok(Value::Null);
                }
                body(&values).map_err(|cause| format!("in {}, {cause}", self.name()))
            }
        }
    }
}
