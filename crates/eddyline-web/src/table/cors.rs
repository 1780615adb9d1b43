//! From a route's `cors` to the middleware.

use std::str::FromStr;

use eddyline_http::Method;
use eddyline_http::middleware::Cors;

use crate::config::{self, At, Problem, Result};

pub(super) fn compile(settings: &config::Cors) -> Result<Cors> {
    let mut cors = match (&settings.origins[..], settings.credentials) {
        ([only], false) if only == "*" => Cors::any_origin(),
        ([only], true) if only == "*" => {
            let message = "with \"*\", every site could act as your users; list the origins that may";
            return Err(Problem::new(message).at("credentials"));
        }
        (origins, false) => Cors::origins(origins).at("origins")?,
        (origins, true) => Cors::origins(origins).at("origins")?.allow_credentials(),
    };
    if let Some(methods) = &settings.methods {
        cors = cors.allow_methods(words::<Method>(methods, str::to_ascii_uppercase).at("methods")?);
    }
    if let Some(names) = &settings.headers {
        cors = cors.allow_headers(words(names, str::to_ascii_lowercase).at("headers")?);
    }
    if let Some(names) = &settings.expose_headers {
        cors = cors.expose_headers(words(names, str::to_ascii_lowercase).at("expose_headers")?);
    }
    Ok(settings.max_age.into_iter().fold(cors, |cors, max_age| cors.max_age(max_age.0)))
}

fn words<T: FromStr>(texts: &[String], change_case: fn(&str) -> String) -> Result<Vec<T>> {
    let wrong = |text| Problem::new(format!("{text:?} is not one word; write each in quotes of its own, in a list"));
    texts.iter().map(|text| change_case(text.trim()).parse().map_err(|_| wrong(text))).collect()
}
