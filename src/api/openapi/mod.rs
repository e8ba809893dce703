//! The OpenAPI description and the routes that serve it. The handlers define the paths and schemas, the submodules add
//! what many routes share, and `overlay.yaml` adds descriptions, examples and the outgoing webhook.

mod errors;
mod routes;
mod schemas;
pub(super) mod security;

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use serde::Serialize;
use utoipa::OpenApi;
use utoipa_swagger_ui::{Config, SwaggerUi};
use yaml_serde::Value;

use crate::http::problem::Problem;
use crate::resources::ResolutionStatus;

#[derive(OpenApi)]
#[openapi(components(schemas(Problem, ResolutionStatus)))]
struct BaseDocument;

/// The OpenAPI document, as YAML.
pub fn get_description() -> &'static str {
    static YAML: LazyLock<String> = LazyLock::new(|| {
        let handlers = super::build_routes().merge(super::health::build_routes()).into_openapi();
        let mut document = to_yaml(BaseDocument::openapi().merge_from(handlers));
        routes::complete_routes(&mut document);
        schemas::normalize_schemas(&mut document);
        apply_overlay(
            &mut document,
            yaml_serde::from_str(include_str!("overlay.yaml")).expect("overlay.yaml is valid YAML"),
        );
        yaml_serde::to_string(&document).expect("the description is serializable")
    });
    &YAML
}

pub fn build_docs_router() -> Router {
    let docs =
        SwaggerUi::new("/docs").config(Config::from("/openapi.yaml").validator_url("none").persist_authorization(true));
    Router::new()
        .route("/openapi.yaml", get(async || ([(CONTENT_TYPE, "application/yaml")], get_description())))
        .merge(docs)
}

fn apply_overlay(base: &mut Value, overlay: Value) {
    match overlay {
        Value::Mapping(fields) if base.is_mapping() => {
            fields.into_iter().for_each(|(name, field)| apply_overlay(&mut base[name], field));
        }
        overlay => *base = overlay,
    }
}

fn to_yaml(data: impl Serialize) -> Value {
    yaml_serde::to_value(data).expect("the description is serializable")
}

/// Returns a `$ref` to the component `name` in `section`.
fn build_reference(section: &str, name: &str) -> Value {
    to_yaml(serde_json::json!({"$ref": format!("#/components/{section}/{name}")}))
}

/// Iterates over the fields of `value`. Yields nothing if it is not a mapping.
fn iter_fields(value: &mut Value) -> impl Iterator<Item = (&str, &mut Value)> {
    value.as_mapping_mut().into_iter().flatten().filter_map(|(name, field)| Some((name.as_str()?, field)))
}
