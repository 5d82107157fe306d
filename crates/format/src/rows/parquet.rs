//! Writes rows as one whole Parquet file.

use std::collections::HashSet;
use std::sync::Arc;

use crate::EncodeError;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as Schema;
use serde_json::value::RawValue;

use crate::rows::columns::{self, Column, Filled, Type};
use crate::rows::row::{Cells, text_of};

/// Every column is held for every row, so rows that share no names would take memory by the square.
const MAX_COLUMNS: usize = 1000;

/// Checks that `row` can go in a file, so that writing one cannot fail over a single row.
pub fn check(declared: &[Column], row: &Cells) -> Result<(), EncodeError> {
    if declared.is_empty() && !(1..=MAX_COLUMNS).contains(&row.0.len()) {
        return Err(format!("a Parquet row needs from 1 to {MAX_COLUMNS} fields"));
    }
    Ok(())
}

/// Writes as many of the first `rows` as one file takes, and returns it with that count.
pub fn write(declared: &[Column], rows: &[&[u8]]) -> Result<(Vec<u8>, usize), String> {
    let mut names = HashSet::new();
    let mut taken = Vec::new();
    for row in rows {
        let row = Cells::of(str::from_utf8(row).map_err(|error| error.to_string())?)?;
        if declared.is_empty() {
            names.extend(row.0.iter().map(|(name, _)| name.clone()));
            if names.len() > MAX_COLUMNS {
                break;
            }
        }
        taken.push(row);
    }
    let file = write_columns(&columns::transpose(declared, &taken));
    Ok((file.map_err(|error| error.to_string())?, taken.len()))
}

fn write_columns(columns: &[Filled]) -> Result<Vec<u8>> {
    let fields = columns.iter().map(|(column, _)| field(column).map(Arc::new));
    let schema = Schema::group_type_builder("row").with_fields(fields.collect::<Result<_>>()?);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.build()?.into(), properties.into())?;
    let mut group = file.next_row_group()?;
    for (column, values) in columns {
        let Some(mut writer) = group.next_column()? else { break };
        match column.kind {
            Type::Boolean => fill::<BoolType>(&mut writer, values, |text| text.parse().ok()),
            Type::Bigint => fill::<Int64Type>(&mut writer, values, |text| text.parse().ok()),
            Type::Double => fill::<DoubleType>(&mut writer, values, |text| text.parse().ok()),
            Type::String => {
                fill::<ByteArrayType>(&mut writer, values, |text| Some(ByteArray::from(text)))
            }
        }?;
        writer.close()?;
    }
    group.close()?;
    file.into_inner()
}

fn field(column: &Column) -> Result<Schema> {
    let (physical, logical) = match column.kind {
        Type::Boolean => (Physical::BOOLEAN, None),
        Type::Bigint => (Physical::INT64, None),
        Type::Double => (Physical::DOUBLE, None),
        Type::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    Schema::primitive_type_builder(&column.name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical)
        .build()
}

/// The values are known to fit, so whatever `parse` refuses stands for a null.
fn fill<T: DataType>(
    writer: &mut SerializedColumnWriter,
    values: &[Option<&RawValue>],
    parse: fn(&str) -> Option<T::T>,
) -> Result<usize> {
    let parsed: Vec<_> = values.iter().map(|value| parse(&text_of((*value)?))).collect();
    let is_present: Vec<_> = parsed.iter().map(|value| i16::from(value.is_some())).collect();
    let present: Vec<_> = parsed.into_iter().flatten().collect();
    writer.typed::<T>().write_batch(&present, Some(&is_present), None)
}
