//! What is compared of a reply.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Every path in a document, with the type found there. Null stands for any type, and the members of
/// a map that is keyed by names are not told apart.
pub fn shape(value: &Value, path: &str, is_map: bool, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| shape(item, &format!("{path}[]"), false, found))
        }
        Value::Object(members) => {
            for (name, member) in members {
                // We also give `order_in_group` under its name in older releases.
                if name == "order" {
                    continue;
                }
                let name = if is_map { "*" } else { name };
                let is_nullable = ["default_value", "group", "last_modified"].contains(&name)
                    || (name == "value" && !member.is_object());
                let member = if is_nullable { &Value::Null } else { member };
                // Which keys have choices, errors or dependents is the plugin's own affair.
                let member =
                    if ["recommended_values", "dependents"].contains(&name) && member.is_array() {
                        &json!([])
                    } else {
                        member
                    };
                shape(member, &format!("{path}.{name}"), name == "config", found);
            }
        }
        _ => {}
    }
    let kind = ["null", "bool", "number", "string", "array", "object"][[
        value.is_null(),
        value.is_boolean(),
        value.is_number(),
        value.is_string(),
        value.is_array(),
        true,
    ]
    .iter()
    .position(|is| *is)
    .unwrap()];
    // States are compared by value.
    found.insert(format!(
        "{path}: {}",
        if path.ends_with(".state") { value.as_str().unwrap() } else { kind }
    ));
}
