//! One request's line, in each of the formats.

use std::borrow::Cow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use eddyline::event_loop::PerLoop;
use eddyline::time;
use eddyline_http::{Request, ResponseEnd, Version};
use serde::Serialize;

use super::AccessLog;
use crate::config::LogFormat;
use crate::guard::VerifiedUser;

/// What nginx logs for a client that has left.
const CLIENT_LEFT: u16 = 499;

/// What is kept of a request until its response has ended.
pub(crate) struct Entry {
    log: AccessLog,
    /// The client that trusted proxies have reported, in place of the connection's peer.
    client: Option<IpAddr>,
    user: Option<VerifiedUser>,
    /// `None` for a request whose head was refused.
    version: Option<Version>,
    /// The method, the target, the host, the referer and the user agent, one after another.
    texts: Vec<u8>,
    lens: [usize; 5],
}

/// A text is empty if the request lacked it.
struct Line<'a> {
    time: SystemTime,
    client: Option<IpAddr>,
    user: &'a [u8],
    version: Option<Version>,
    texts: [&'a [u8]; 5],
    status: u16,
    back_end: Option<&'a str>,
    end: &'a ResponseEnd,
}

impl Entry {
    pub(crate) fn begin(log: AccessLog, request: Option<&mut Request<'_>>, client: Option<IpAddr>) -> Self {
        let mut entry = Self { log, client, user: None, version: None, texts: Vec::new(), lens: [0; 5] };
        let Some(request) = request else { return entry };
        let (mut fields, mut has_login) = ([&[][..]; 3], false);
        for (name, value) in request.headers().iter() {
            let place = ["host", "referer", "user-agent"].iter().position(|wanted| name.eq_ignore_ascii_case(wanted));
            place.into_iter().for_each(|place| fields[place] = value);
            has_login |= name.eq_ignore_ascii_case("authorization");
        }
        let (method, target) = (request.method().as_str().as_bytes(), request.target_as_sent().as_bytes());
        let texts = [method, target, fields[0], fields[1], fields[2]];
        (entry.texts, entry.lens) = (texts.concat(), texts.map(<[u8]>::len));
        entry.version = Some(request.version());
        if has_login {
            entry.user = Some(request.extensions_mut().get_or_insert_default::<VerifiedUser>().clone());
        }
        entry
    }

    pub(crate) fn finish(self, end: &ResponseEnd) {
        let mut texts = self.texts.as_slice();
        let status = end.status.filter(|_| end.is_complete || end.has_body_failed);
        let line = Line {
            time: time::system_now(),
            client: self.client.or(end.connection.peer.map(|peer| peer.ip())).map(|client| client.to_canonical()),
            user: self.user.as_ref().and_then(|VerifiedUser(slot)| slot.get()).map_or(&[], Vec::as_slice),
            version: self.version,
            texts: self.lens.map(|len| texts.split_off(..len).unwrap_or_default()),
            status: status.map_or(CLIENT_LEFT, |status| status.as_u16()),
            back_end: end.back_end.as_deref(),
            end,
        };
        let mut text = Vec::with_capacity(self.texts.len() + 256);
        line.write(self.log.format, &mut text);
        self.log.file.append(&text);
    }
}

impl Line<'_> {
    fn write(&self, format: LogFormat, text: &mut Vec<u8>) {
        match format {
            LogFormat::Json => self.write_json(text),
            LogFormat::Combined => self.write_combined(text),
            LogFormat::Extended => {
                self.write_combined(text);
                write_quoted(text, self.texts[2]);
                write_number(text, b' ', self.end.duration.as_secs());
                let millis = self.end.duration.subsec_millis();
                text.push(b'.');
                text.extend([100, 10, 1].map(|unit| b'0' + (millis / unit % 10) as u8));
                write_quoted(text, self.back_end.unwrap_or_default().as_bytes());
            }
        }
        text.push(b'\n');
    }

    /// It avoids `write!`, which would cost more than serving a small file.
    fn write_combined(&self, text: &mut Vec<u8>) {
        let [method, target, _, referer, user_agent] = self.texts;
        match self.client {
            Some(IpAddr::V4(client)) => {
                let [first, rest @ ..] = client.octets();
                text.extend_from_slice(itoa::Buffer::new().format(first).as_bytes());
                rest.into_iter().for_each(|octet| write_number(text, b'.', octet));
            }
            Some(client) => text.extend_from_slice(client.to_string().as_bytes()),
            None => text.push(b'-'),
        }
        text.extend_from_slice(b" - ");
        write_escaped(text, self.user);
        write_time(text, self.time);
        text.extend_from_slice(b" \"");
        write_escaped(text, method);
        if let Some(version) = self.version {
            text.push(b' ');
            write_escaped(text, target);
            text.push(b' ');
            text.extend_from_slice(version_name(version).as_bytes());
        }
        text.push(b'"');
        write_number(text, b' ', self.status);
        write_number(text, b' ', self.end.body_bytes);
        write_quoted(text, referer);
        write_quoted(text, user_agent);
    }

    fn write_json(&self, text: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Record<'a> {
            time: String,
            client: Option<IpAddr>,
            user: Option<Cow<'a, str>>,
            host: Option<Cow<'a, str>>,
            method: Option<Cow<'a, str>>,
            target: Option<Cow<'a, str>>,
            version: Option<&'static str>,
            status: u16,
            bytes: u64,
            complete: bool,
            duration: f64,
            back_end: Option<&'a str>,
            referer: Option<Cow<'a, str>>,
            user_agent: Option<Cow<'a, str>>,
        }
        fn given(bytes: &[u8]) -> Option<Cow<'_, str>> {
            (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes))
        }
        let [method, target, host, referer, user_agent] = self.texts.map(given);
        let record = Record {
            time: humantime::format_rfc3339_millis(self.time).to_string(),
            client: self.client,
            user: given(self.user),
            host,
            method,
            target,
            version: self.version.map(version_name),
            status: self.status,
            bytes: self.end.body_bytes,
            complete: self.end.is_complete,
            duration: self.end.duration.as_micros() as f64 / 1e6,
            back_end: self.back_end,
            referer,
            user_agent,
        };
        serde_json::to_writer(text, &record).expect("a vector takes every write");
    }
}

fn version_name(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_3 => "HTTP/3.0",
        _ => "HTTP/1.1",
    }
}

/// Each loop formats the time once a second.
fn write_time(text: &mut Vec<u8>, time: SystemTime) {
    #[derive(Default)]
    struct Latest {
        second: Option<u64>,
        formatted: String,
    }
    static LATEST: LazyLock<PerLoop<RefCell<Latest>>> = LazyLock::new(PerLoop::default);
    let latest = LATEST.try_get().unwrap_or_default();
    let Latest { second, formatted } = &mut *latest.borrow_mut();
    let now = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    if second.replace(now) != Some(now) {
        let date = httpdate::fmt_http_date(time);
        let (day, month, year, clock) = (&date[5..7], &date[8..11], &date[12..16], &date[17..25]);
        *formatted = format!(" [{day}/{month}/{year}:{clock} +0000]");
    }
    text.extend_from_slice(formatted.as_bytes());
}

fn write_number(text: &mut Vec<u8>, separator: u8, number: impl itoa::Integer) {
    text.push(separator);
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_quoted(text: &mut Vec<u8>, bytes: &[u8]) {
    text.extend_from_slice(b" \"");
    write_escaped(text, bytes);
    text.push(b'"');
}

/// Whatever a client chose is escaped, so that it can forge neither a field nor a terminal's control sequence.
fn write_escaped(text: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.is_empty() {
        text.push(b'-');
    } else if bytes
        .iter()
        .fold(true, |is_plain, byte| is_plain & matches!(byte, b' ' | b'!' | b'#'..=b'[' | b']'..=b'~'))
    {
        text.extend_from_slice(bytes);
    } else {
        text.extend(bytes.escape_ascii());
    }
}
