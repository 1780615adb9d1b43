//! The fields that `--header` adds to responses.

use std::sync::Arc;

use eddyline_http::{Request, Response, Service};

use super::options::Field;

#[derive(Clone)]
pub(super) struct ExtraHeaders(Arc<[Field]>);

/// Who wins if a response already has one of the fields.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precedence {
    /// For files, whose fields are only defaults.
    Extra,
    /// For a back end, which knows its responses best.
    Service,
}

impl ExtraHeaders {
    pub(super) fn new(fields: &[Field]) -> Self {
        Self(fields.into())
    }

    pub(super) fn around(&self, service: impl Service, precedence: Precedence) -> impl Service {
        let extra = (!self.0.is_empty()).then(|| self.clone());
        move |request: Request<'_>| match extra.clone() {
            Some(extra) => service.call(request).map(move |response| extra.add_to(response, precedence)),
            None => service.call(request),
        }
    }

    fn add_to(&self, mut response: Response, precedence: Precedence) -> Response {
        // A long life that is meant for files must not make caches keep an error, or one user's data.
        let is_file = precedence == Precedence::Extra && matches!(response.status.as_u16(), 200 | 206 | 304);
        let applies = |field: &&Field| {
            (is_file || !matches!(&*field.name, "cache-control" | "expires"))
                && (precedence == Precedence::Extra || !response.headers.contains(&field.name))
        };
        let fields: Vec<_> = self.0.iter().filter(applies).collect();
        // `Vary` is a list, and the variants of a file depend on what it has already.
        fields.iter().filter(|field| field.name != "vary").for_each(|field| response.headers.remove(&field.name));
        for Field { name, value } in fields {
            response.headers.append(name, value).expect("the field was checked when it was parsed");
        }
        response
    }
}
