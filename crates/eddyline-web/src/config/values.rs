//! Values that are written as text: sizes, periods, rates, paths and statuses.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use eddyline_http::StatusCode;
use unicode_normalization::UnicodeNormalization;

use super::shapes::deserialize_from_text;

deserialize_from_text! {
    Size: "10 MiB",
    Period: "30s",
    Rate: "10/s",
    RoutePath: "/api",
    Status: "404",
    ErrorStatuses: "404",
    LogFormat: "json",
}

/// A number of bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0))
            .map_err(|_| format!("{text:?} is not a size; write it as \"500 kB\" or \"10 MiB\""))
    }
}

/// A length of time that is not zero. A number by itself is seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period(pub(crate) Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // To humantime, `M` is a month.
        let lower = text.to_ascii_lowercase();
        match lower.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&lower)) {
            Ok(Duration::ZERO) => Err("the time must be more than 0".into()),
            Ok(period) => Ok(Self(period)),
            Err(_) => Err(format!("{text:?} is not a length of time; write it as \"500ms\", \"30s\" or \"5min\"")),
        }
    }
}

/// So many requests in a period, as in `10/s` or `5/15min`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) requests: NonZeroU32,
    pub(crate) period: Duration,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(requests, period)| {
            let Period(period) = period.trim().parse().or_else(|_| format!("1{}", period.trim()).parse()).ok()?;
            // nginx writes `10r/s`.
            Some(Self { requests: requests.trim().trim_end_matches('r').parse().ok()?, period })
        });
        rate.ok_or_else(|| format!("{text:?} is not a rate; write it as \"10/s\", \"100/min\" or \"5/15min\""))
    }
}

/// The path of a route, with no escapes.
#[derive(Clone, Debug, Default)]
pub(crate) struct RoutePath {
    pub(crate) names: Vec<String>,
    pub(crate) ends_in_slash: bool,
}

impl FromStr for RoutePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A name that is pasted from a Mac may have its accents apart from their letters, unlike one in a URL.
        let names = text.split('/').filter(|name| !name.is_empty());
        let names: Vec<String> = names.map(|name| name.nfc().collect()).collect();
        let cure = if text.contains(['*', '{', '}']) || text.starts_with(['~', '^']) || text.contains("/:") {
            "write a plain path with no pattern, such as /api; a route takes all that is below its path"
        } else if text.starts_with('=') {
            "write the path alone, and add `exact = true`"
        } else if !text.starts_with('/') {
            "start it with a slash"
        } else if text.contains('%') {
            "write the characters themselves, with no escape"
        } else if text.contains(['?', '#', ';', '\\'])
            || text.contains(char::is_control)
            || names.iter().any(|name| name == "." || name == "..")
        {
            "write a plain path, with no `.` or `..` in it and none of `?#;\\`"
        } else {
            return Ok(Self { names, ends_in_slash: text.ends_with('/') });
        };
        Err(format!("{text:?} is not a route's path; {cure}"))
    }
}

impl fmt::Display for RoutePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "/{}", self.names.join("/"))
    }
}

/// The status of a final response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status(pub(crate) StatusCode);

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status = text.parse::<StatusCode>().ok().filter(|status| (200..600).contains(&status.as_u16()));
        status.map(Self).ok_or_else(|| format!("{text:?} is not a status; write a number from 200 to 599"))
    }
}

/// The statuses that one error page is for. A single status sorts before a class, which it overrides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ErrorStatuses {
    One(u16),
    /// 4 for `4xx`, or 5 for `5xx`.
    Class(u16),
}

impl ErrorStatuses {
    pub(crate) fn contains(self, status: StatusCode) -> bool {
        self == Self::One(status.as_u16()) || self == Self::Class(status.as_u16() / 100)
    }
}

impl FromStr for ErrorStatuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("4xx", _) => Ok(Self::Class(4)),
            ("5xx", _) => Ok(Self::Class(5)),
            (_, Ok(status @ 400..600)) => Ok(Self::One(status)),
            _ => Err(format!("{text:?} is not the status of an error; write one from 400 to 599, or 4xx or 5xx")),
        }
    }
}

impl fmt::Display for ErrorStatuses {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(status) => write!(formatter, "{status}"),
            Self::Class(class) => write!(formatter, "{class}xx"),
        }
    }
}

/// The form of the access log's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum LogFormat {
    /// Exactly the fields of Apache's and nginx's `combined`.
    Combined,
    /// Those, and then the host, the duration and the back end.
    #[default]
    Extended,
    Json,
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "combined" => Ok(Self::Combined),
            "extended" => Ok(Self::Extended),
            "json" => Ok(Self::Json),
            _ => Err(format!("{text:?} is not a log format; write \"combined\", \"extended\" or \"json\"")),
        }
    }
}
