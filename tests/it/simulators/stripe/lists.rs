//! Stripe's list and search endpoints. Results are newest first, and `limit` defaults to 10.

use serde_json::{Value, json};

use super::objects::{self, build_not_found_error, build_validation_error};
use super::validation::parse_integer;
use crate::simulators::protocol::{ApiResponse, Request};
use crate::simulators::store::PaymentStore;

pub fn list_intents(request: &Request, store: &PaymentStore) -> Result<Value, ApiResponse> {
    build_list(request, "customer", list_visible_intents(store))
}

pub fn list_refunds(request: &Request, store: &PaymentStore) -> Result<Value, ApiResponse> {
    let refunds = store.list_refunds().rev().filter(|refund| refund.is_listed);
    build_list(
        request,
        "payment_intent",
        refunds.map(|refund| objects::serialize_refund(refund, store.get_payment(&refund.payment))),
    )
}

pub fn get_refund(id: &str, store: &PaymentStore) -> Result<Value, ApiResponse> {
    let refund =
        store.list_refunds().find(|refund| refund.id == id).ok_or_else(|| build_not_found_error("refund", id))?;
    Ok(objects::serialize_refund(refund, store.get_payment(&refund.payment)))
}

/// Supports a single clause, `metadata['key']:'value'`, with single or double quotes.
pub fn search_intents(request: &Request, store: &PaymentStore) -> Result<Value, ApiResponse> {
    let query = request.get_text("/query").unwrap_or_default();
    let ["metadata[", key, "]:", value, ""] = query.split(['\'', '"']).collect::<Vec<_>>()[..] else {
        return Err(build_validation_error(None, "query", "The query could not be parsed."));
    };
    let found = list_visible_intents(store).filter(|intent| intent["metadata"][key] == value);
    let (data, has_more) = paginate(request, "page", found.collect())?;
    let next_page = data.last().filter(|_| has_more).map(|last| &last["id"]);
    Ok(
        json!({"object": "search_result", "url": request.path, "next_page": next_page, "has_more": has_more, "data": data}),
    )
}

fn list_visible_intents(store: &PaymentStore) -> impl Iterator<Item = Value> {
    store.payments.iter().rev().filter(|payment| payment.is_listed).map(objects::serialize_intent)
}

fn build_list(request: &Request, filter: &str, objects: impl Iterator<Item = Value>) -> Result<Value, ApiResponse> {
    let bounds = &request.params["created"];
    let matches_filters = |object: &Value| {
        let created = object["created"].as_i64().unwrap_or_default();
        request.params.get(filter).is_none_or(|expected| object[filter] == *expected)
            && parse_integer(bounds).is_none_or(|bound| created == bound)
            && parse_integer(&bounds["gt"]).is_none_or(|bound| created > bound)
            && parse_integer(&bounds["gte"]).is_none_or(|bound| created >= bound)
            && parse_integer(&bounds["lt"]).is_none_or(|bound| created < bound)
            && parse_integer(&bounds["lte"]).is_none_or(|bound| created <= bound)
    };
    let (data, has_more) = paginate(request, "starting_after", objects.filter(matches_filters).collect())?;
    Ok(json!({"object": "list", "url": request.path, "has_more": has_more, "data": data}))
}

fn paginate(request: &Request, cursor: &str, mut objects: Vec<Value>) -> Result<(Vec<Value>, bool), ApiResponse> {
    if let Some(after) = request.params.get(cursor) {
        let index = objects.iter().position(|object| object["id"] == *after);
        objects.drain(
            ..=index.ok_or_else(|| build_validation_error(Some("resource_missing"), cursor, "No such object."))?,
        );
    }
    let limit = parse_integer(&request.params["limit"]).unwrap_or(10) as usize;
    let has_more = objects.len() > limit;
    objects.truncate(limit);
    Ok((objects, has_more))
}
