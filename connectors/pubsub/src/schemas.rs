//! The schemas of topics, by the name and the revision that a message's attributes give.

use std::sync::Arc;

use async_trait::async_trait;
use google_cloud_pubsub::model::SchemaView;
use google_cloud_pubsub::model::schema::Type;
use offtake_core::{Error, Result, SchemaDefinition, SchemaFormat, SchemaService};
use tonic::Code;

use crate::client::{CHECK_CREDENTIALS, Client, describe};
use crate::settings::Settings;
use crate::wire::GetSchema;

pub struct Schemas(pub Arc<Settings>);

#[async_trait]
impl SchemaService for Schemas {
    /// Each revision is asked for once, so no connection or token is kept.
    async fn definition(&self, name: &str) -> Result<Option<SchemaDefinition>> {
        let client = Client::new(&self.0)?;
        let view = SchemaView::Full.value().unwrap_or_default();
        let status = match client.schema(GetSchema { name: name.into(), view }).await {
            Ok(schema) => {
                let format = match Type::from(schema.kind) {
                    Type::Avro => SchemaFormat::Avro,
                    _ => SchemaFormat::Protobuf,
                };
                let text = schema.definition;
                return Ok(Some(SchemaDefinition { format, text, references: Vec::new() }));
            }
            Err(status) => status,
        };
        let failure = format!("cannot read the schema {name:.200}: {}", describe(&status));
        match status.code() {
            Code::NotFound | Code::InvalidArgument => Ok(None),
            Code::PermissionDenied => {
                Err(Error::denied(format!("{failure}; grant pubsub.schemas.get on it")))
            }
            Code::Unauthenticated => Err(Error::denied(format!("{failure}; {CHECK_CREDENTIALS}"))),
            Code::Unimplemented => Err(Error::fatal(failure)),
            _ => Err(Error::transient(failure)),
        }
    }
}
