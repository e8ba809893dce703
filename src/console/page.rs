//! Code that all pages share: rendering, pagination, error pages and the confirmation of a risky action.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::params::Params;
use super::session::User;
use crate::http::problem::Problem;
use crate::services::Error;
use crate::store::Page;

pub type Result<T = Response, E = ErrorPage> = std::result::Result<T, E>;

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).or(Err(StatusCode::INTERNAL_SERVER_ERROR)).into_response()
}

pub fn redirect(location: &str) -> Response {
    Redirect::to(location).into_response()
}

/// The pagination links below a list.
#[derive(Default)]
pub struct Pager {
    pub first: Option<String>,
    pub next: Option<String>,
}

impl Pager {
    pub fn new<T>(page: &Page<T>, query: &Params, get_cursor: impl Fn(&T) -> String) -> Self {
        Self {
            first: query.contains("after").then(|| query.build_query("after", "")),
            next: page.items.last().filter(|_| page.has_more).map(|last| query.build_query("after", get_cursor(last))),
        }
    }
}

/// Asks for confirmation, then posts `form` to the same URL again.
#[derive(Template)]
#[template(path = "confirm.html")]
pub struct ConfirmationPage<'a> {
    pub user: &'a User,
    pub form: &'a Params,
    pub question: String,
    pub warnings: Vec<String>,
    pub button_label: &'a str,
    pub return_path: &'a str,
}

#[derive(Debug, Template)]
#[template(path = "error.html")]
pub struct ErrorPage {
    pub status: StatusCode,
    pub message: String,
}

impl ErrorPage {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, message: message.into() }
    }

    pub fn not_found() -> Self {
        Self { status: StatusCode::NOT_FOUND, message: "There is nothing at this address.".into() }
    }

    pub fn forbidden(message: &str) -> Self {
        Self { status: StatusCode::FORBIDDEN, message: message.into() }
    }

    fn format_title(&self) -> &'static str {
        match self.status {
            StatusCode::NOT_FOUND => "Not found",
            status if status.is_server_error() => "Something went wrong",
            _ => "That was not done",
        }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, render(&self)).into_response()
    }
}

impl From<Error> for ErrorPage {
    fn from(error: Error) -> Self {
        let message = match &error {
            Error::NotFound { .. } => return Self::not_found(),
            Error::Unavailable | Error::Overloaded => {
                "The database is unavailable or overloaded. If you were changing something, check whether it happened \
                 before you try again."
                    .into()
            }
            _ => error.to_string(),
        };
        Self { status: Problem::from(error).code.status(), message }
    }
}
