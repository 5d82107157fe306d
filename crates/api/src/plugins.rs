//! `/connector-plugins`.

use axum::Json;
use axum::extract::Path;
use offtake_core::config::{self, Config};
use offtake_runtime::{Origin, keys};
use serde_json::{Value, json};

use crate::connectors::{Parameters, values_of};
use crate::form::Form;
use crate::reply::{ApiError, Body, Reply};
use crate::{Ready, VERSION};

pub async fn list(Ready(herder): Ready, parameters: Parameters) -> Json<Value> {
    let sources = herder
        .planner()
        .plugins
        .sources
        .iter()
        .flat_map(|plugin| plugin.classes)
        .map(|class| (*class, "source"));
    let wants_all =
        values_of(&parameters, "connectorsOnly").any(|value| !value.eq_ignore_ascii_case("true"));
    let others = offtake_format::plugins().into_iter().filter(|_| wants_all);
    let others = others.map(|plugin| (plugin.class, plugin.kind.name()));
    Json(
        sources
            .chain(others)
            .map(|(class, kind)| json!({"class": class, "type": kind, "version": VERSION}))
            .collect(),
    )
}

pub async fn definitions(Ready(herder): Ready, Path(name): Path<String>) -> Reply {
    if herder.planner().plugins.source(&name).is_some() {
        let config = Config::from_iter([(keys::CLASS.name, name)]);
        return Ok(Json(Form::of(herder.planner(), &config).definitions().into()));
    }
    let plugins = offtake_format::plugins();
    let plugin = plugins
        .iter()
        .find(|plugin| config::find_class(&name, [plugin.class]).is_some())
        .ok_or_else(|| ApiError::not_found(format!("Unknown plugin {name}.")))?;
    Ok(Json(Form::of_plugin(plugin, &Config::default()).definitions().into()))
}

pub async fn validate(Ready(herder): Ready, Path(name): Path<String>, body: Body) -> Reply {
    let (config, plugins) = (body.config()?, herder.planner().plugins);
    let class = config
        .text(&keys::CLASS)
        .ok_or_else(|| ApiError::bad_request("The config has no connector.class"))?;
    let source = plugins.source(class).ok_or_else(|| {
        ApiError::bad_request(format!("No connector is called {class}; see GET /connector-plugins"))
    })?;
    if plugins.source(&name).is_none_or(|named| named.classes != source.classes) {
        return Err(ApiError::bad_request(format!(
            "The config's connector.class ({class}) is not the plugin in the path ({name})"
        )));
    }
    let (_, problems) = herder.validate(&config, Origin::Rest).await?;
    Ok(Json(Form::of(herder.planner(), &config).report(&problems)))
}
