//! The config keys that a pipeline's clauses become.

use offtake_core::config::Key;

pub const URL: Key = Key::secret(
    "destination.sql.url",
    "The database: `sqlite:PATH`, `postgres://USER:PASSWORD@HOST/NAME` or `mysql://USER:PASSWORD@HOST/NAME`.",
)
.required();
pub const CA_FILE: Key = Key::path(
    "destination.sql.ca.file",
    "The PEM certificates to trust for the server, instead of the system's.",
);
pub const TABLE: Key =
    Key::text("destination.sql.table", "The table to load, as `name` or `schema.name`.").required();
pub const MAPPING: Key = Key::text(
    "destination.sql.mapping",
    "Where columns and variables come from, as `id <- value::data::id, @at <- timestamp DEFAULT 0`.",
);
pub const FIELDS: Key = Key::text(
    "destination.sql.fields",
    "The path of an object whose fields go to the columns of the same name. With no mapping it is `%`, the whole record.",
);
pub const SET: Key =
    Key::text("destination.sql.set", "Computed columns, as `at = FROM_UNIXTIME(@at / 1000)`.");
pub const WHERE: Key =
    Key::text("destination.sql.where", "Load only the rows for which this expression is true.");
pub const ON_DUPLICATE: Key = Key::choice(
    "destination.sql.on.duplicate",
    &["error", "replace", "skip"],
    "What becomes of a row whose key is already in the table.",
)
.or("error");
pub const UPDATE: Key = Key::text(
    "destination.sql.on.duplicate.update",
    "Change the existing row instead, as `total = total + VALUES(total)`.",
);
pub const SKIP_ERRORS: Key = Key::choice(
    "destination.sql.skip.errors",
    &["all", "constraint", "parser"],
    "`all` and `constraint` skip rows that the table cannot take, and `parser` fails at them, whatever `errors.tolerance` says.",
);
pub const PIPELINE_ID: Key = Key::text(
    "pipeline.id",
    "Tells a pipeline from another of the same name that loads the same database.",
);
