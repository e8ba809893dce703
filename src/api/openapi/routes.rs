//! Adds the shared headers, links and error responses that each route's definition implies.

use serde_json::json;
use yaml_serde::Value;

use super::{build_reference, errors, iter_fields, to_yaml};
use crate::store::Role;

const METHODS: [&str; 4] = ["get", "post", "patch", "delete"];

pub struct Route {
    pub path: String,
    pub method: &'static str,
    pub id: String,
    /// The OpenAPI operation that the handler declares.
    pub definition: Value,
}

pub fn complete_routes(document: &mut Value) {
    let mut routes = Vec::new();
    for (path, item) in iter_fields(&mut document["paths"]) {
        routes.extend(METHODS.into_iter().filter_map(|method| {
            let definition = item.get(method)?.clone();
            Some(Route { path: path.into(), method, id: definition["operationId"].as_str()?.into(), definition })
        }));
        item["parameters"] = to_yaml([build_reference("parameters", "RequestId")]);
    }
    for route in &routes {
        let mut operation = route.definition.clone();
        route.remove_unsupported_filters(&mut operation);
        route.describe_responses(&mut operation["responses"], &routes, &mut document["components"]);
        errors::describe_errors(route, &mut operation["responses"], &mut document["components"]);
        document["paths"][&route.path][route.method] = operation;
    }
}

impl Route {
    /// The number of roles that may call the route, or 0 if it requires no API key.
    pub fn count_roles(&self) -> usize {
        let requirements = self.definition["security"].as_sequence().into_iter().flatten();
        requirements.filter(|requirement| requirement.get("api_key").is_some()).count()
    }

    pub fn accepts_role(&self, role: Role) -> bool {
        self.definition["security"]
            .as_sequence()
            .into_iter()
            .flatten()
            .any(|requirement| requirement["api_key"][0] == role.to_string())
    }

    pub fn creates_operation(&self) -> bool {
        self.iter_parameters().any(|parameter| parameter["name"] == "Idempotency-Key")
    }

    pub fn iter_parameters(&self) -> impl Iterator<Item = &Value> {
        self.definition["parameters"].as_sequence().into_iter().flatten()
    }

    /// The four operation lists share one filter type, but each rejects the parameters that apply only to the others.
    fn remove_unsupported_filters(&self, operation: &mut Value) {
        let unsupported: &[&str] = match self.id.as_str() {
            "list_payments" => &["payment_id"],
            "list_refunds" | "list_captures" | "list_cancels" => &["reference", "customer"],
            _ => return,
        };
        if let Some(parameters) = operation["parameters"].as_sequence_mut() {
            parameters.retain(|parameter| !unsupported.iter().any(|name| parameter["name"] == *name));
        }
    }

    fn describe_responses(&self, responses: &mut Value, routes: &[Self], components: &mut Value) {
        for (status, response) in iter_fields(responses) {
            response["headers"]["X-Request-Id"] = build_reference("headers", "RequestId");
            if status != "201" {
                continue;
            }
            response["headers"]["Location"] = build_reference("headers", "Location");
            for target in routes.iter().filter(|target| self.links_to(target)) {
                components["links"][&target.id] =
                    to_yaml(json!({"operationId": target.id, "parameters": {"id": "$response.body#/id"}}));
                response["links"][&target.id] = build_reference("links", &target.id);
            }
        }
        if self.creates_operation() {
            responses["200"] = responses["201"].clone();
            responses["200"]["description"] = "An idempotent replay: the current state of the object.".into();
            responses["200"]["headers"]["Idempotent-Replayed"] = build_reference("headers", "IdempotentReplayed");
        }
    }

    /// Whether `target` operates on the object that this route creates.
    fn links_to(&self, target: &Self) -> bool {
        self.path
            .rsplit('/')
            .next()
            .is_some_and(|collection| target.path.starts_with(&format!("/v1/{collection}/{{id}}")))
    }
}
