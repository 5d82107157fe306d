//! AWS Glue's Schema Registry.

use async_trait::async_trait;
use offtake_aws::{JsonClient, JsonService, Login};
use offtake_core::config::{Config, Key, Problems};
use offtake_core::{Error, Result, SchemaDefinition, SchemaFormat, SchemaService};
use serde_json::{Value, json};

use crate::TIMEOUT;

const GLUE: JsonService = JsonService {
    name: "glue",
    target: "AWSGlue",
    not_found: "EntityNotFoundException",
    transient: &[
        "AlreadyExistsException",
        "ConcurrentModificationException",
        "OperationTimeoutException",
    ],
};

pub struct Glue {
    region: String,
    client: JsonClient,
}

/// Where a schema is registered.
pub struct GlueSubject {
    pub registry: String,
    /// With none, it is the topic's.
    pub name: Option<String>,
    pub registers: bool,
    pub compatibility: &'static str,
    pub description: Option<String>,
}

impl Glue {
    /// `settings` hold the two keys, and `connector` the credentials.
    pub fn plan(
        settings: &Config,
        [region, endpoint]: [&Key; 2],
        connector: &Config,
        problems: &mut Problems,
    ) -> Self {
        let name = settings.string(region).unwrap_or_default();
        let login = Login::of(connector, &name);
        let client = JsonClient::plan(GLUE, login, TIMEOUT, settings, [region, endpoint], problems);
        Self { region: name, client }
    }

    /// The id of the version that has this Avro schema.
    pub async fn version_of(
        &self,
        subject: &GlueSubject,
        topic: &str,
        schema: &str,
    ) -> Result<String> {
        let name = subject.name.as_deref().unwrap_or(topic);
        let version = json!({"SchemaId": {"RegistryName": subject.registry, "SchemaName": name}, "SchemaDefinition": schema});
        let mut reply = self.call("GetSchemaByDefinition", &version).await?;
        if reply.is_null() && subject.registers {
            reply = self.call("RegisterSchemaVersion", &version).await?;
        }
        if reply.is_null() && subject.registers {
            let first = json!({
                "RegistryId": {"RegistryName": subject.registry},
                "SchemaName": name,
                "DataFormat": SchemaFormat::Avro.name(),
                "Compatibility": subject.compatibility,
                "Description": subject.description.as_deref().unwrap_or_default(),
                "SchemaDefinition": schema,
            });
            reply = self.call("CreateSchema", &first).await?;
        }
        let place = format!("schema {name} in Glue's registry {}", subject.registry);
        match (
            reply["SchemaVersionId"].as_str(),
            reply["Status"].as_str().or(reply["SchemaVersionStatus"].as_str()),
        ) {
            (None, _) if subject.registers => {
                Err(Error::fatal(format!("cannot create {place}; create that registry")))
            }
            (None, _) => Err(Error::fatal(format!(
                "{place} has no such version; register it, or set schemaAutoRegistrationEnabled=true: {schema}"
            ))),
            (_, Some("PENDING")) => {
                Err(Error::transient(format!("{place} is still being checked")))
            }
            (_, Some("FAILURE" | "DELETING")) => Err(Error::fatal(format!(
                "{place} refused the new version; set another schemaName, or relax its compatibility"
            ))),
            (Some(id), _) => Ok(id.into()),
        }
    }

    /// Null if what it names does not exist.
    async fn call(&self, action: &str, body: &Value) -> Result<Value> {
        self.client.call(action, body).await.map_err(|error| {
            Error::new(error.kind, format!("Glue's {action} in {}: {error}", self.region))
        })
    }
}

#[async_trait]
impl SchemaService for Glue {
    async fn definition(&self, id: &str) -> Result<Option<SchemaDefinition>> {
        let reply = self.call("GetSchemaVersion", &json!({"SchemaVersionId": id})).await?;
        let format = reply["DataFormat"]
            .as_str()
            .and_then(SchemaFormat::named)
            .unwrap_or(SchemaFormat::Avro);
        Ok(reply["SchemaDefinition"].as_str().map(|text| SchemaDefinition {
            format,
            text: text.into(),
            references: Vec::new(),
        }))
    }
}
