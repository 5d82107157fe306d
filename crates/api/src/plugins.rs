//! `/connector-plugins`.

use axum::Json;
use axum::extract::Path;
use offtake_core::SourcePlugin;
use offtake_core::config::{self, Config, Key, Kind, Support};
use offtake_core::secrets::{HIDDEN, holds_secret};
use offtake_runtime::{Origin, Plugins, keys};
use serde_json::{Value, json};

use crate::connectors::{Parameters, values_of};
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
    let others = offtake_format::classes().into_iter().filter(|_| wants_all);
    Json(
        sources
            .chain(others)
            .map(|(class, kind)| json!({"class": class, "type": kind, "version": VERSION}))
            .collect(),
    )
}

pub async fn definitions(Ready(herder): Ready, Path(name): Path<String>) -> Reply {
    let plugins = herder.planner().plugins;
    match plugins.source(&name) {
        Some(source) => {
            Ok(Json(grouped_keys(plugins, source).enumerate().map(definition).collect()))
        }
        None if config::find_class(
            &name,
            offtake_format::classes().into_iter().map(|(class, _)| class),
        )
        .is_some() =>
        {
            Ok(Json(json!([])))
        }
        None => Err(ApiError::not_found(format!("Unknown plugin {name}."))),
    }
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

    let keys: Vec<_> = grouped_keys(plugins, source).collect();
    let errors = |is_about: &dyn Fn(&str) -> bool| {
        problems
            .errors()
            .filter(|error| is_about(&error.key))
            .map(|error| error.message.clone())
            .collect()
    };
    let defined = keys.iter().copied().enumerate().map(|entry @ (_, (_, key))| {
        json!({"definition": definition(entry), "value": value(key.name, shown(&config, key), choices(key), errors(&|name| key.matches(name)))})
    });
    let mut others: Vec<_> = problems
        .errors()
        .map(|error| error.key.as_str())
        .filter(|name| !keys.iter().any(|(_, key)| key.matches(name)))
        .collect();
    others.sort_unstable();
    others.dedup();
    let undefined = others.into_iter().map(|name| json!({"definition": null, "value": value(name, None, &[], errors(&|other| other == name))}));
    let mut groups: Vec<_> = keys.iter().map(|(group, _)| *group).collect();
    groups.dedup();
    let configs: Vec<_> = defined.chain(undefined).collect();
    Ok(Json(
        json!({"name": class, "error_count": problems.errors().count(), "groups": groups, "configs": configs}),
    ))
}

/// The keys that a form for this source would offer.
fn grouped_keys(
    plugins: Plugins,
    source: &'static SourcePlugin,
) -> impl Iterator<Item = (&'static str, &'static Key)> {
    let of_destinations = plugins
        .destinations
        .iter()
        .flat_map(|plugin| plugin.keys.iter().map(|key| (plugin.name, key)));
    let keys = source
        .keys
        .iter()
        .map(|key| ("Source", key))
        .chain(Plugins::common_keys().map(|key| ("Common", key)))
        .chain(of_destinations);
    keys.filter(|(_, key)| key.support == Support::Full && key.kind != Kind::Family)
}

fn definition((order, (group, key)): (usize, (&str, &Key))) -> Value {
    let kind = match key.kind {
        Kind::Secret => "PASSWORD",
        Kind::Bool => "BOOLEAN",
        Kind::Int { max, .. } if max > i32::MAX.into() => "LONG",
        Kind::Int { .. } => "INT",
        Kind::List => "LIST",
        Kind::Text | Kind::Path | Kind::Choice(_) | Kind::Family => "STRING",
    };
    // A destination's keys are required only once it is chosen.
    let required = (key.required && ["Source", "Common"].contains(&group)) || *key == config::NAME;
    json!({
        "name": key.name, "type": kind, "required": required, "default_value": key.default,
        "importance": if required { "HIGH" } else { "MEDIUM" }, "documentation": key.help,
        "group": group, "order_in_group": order + 1, "width": "NONE", "display_name": key.name, "dependents": [],
    })
}

fn value(name: &str, value: Option<&str>, choices: &[&str], errors: Vec<String>) -> Value {
    json!({"name": name, "value": value, "recommended_values": choices, "errors": errors, "visible": true})
}

fn shown<'a>(config: &'a Config, key: &Key) -> Option<&'a str> {
    config.text(key).map(|text| if holds_secret(&[key], key.name, text) { HIDDEN } else { text })
}

fn choices(key: &Key) -> &'static [&'static str] {
    match key.kind {
        Kind::Choice(choices) => choices,
        _ => &[],
    }
}
