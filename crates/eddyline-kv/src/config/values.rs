//! The kinds of value that a setting can have, and how each is spelled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use tracing::level_filters::LevelFilter;

use crate::keyspace::Policy;

/// A value that can be read from and shown as a setting's text. Errors use the words of Redis.
pub(super) trait Text {
    fn read(&mut self, text: &str) -> Result<(), String>;
    fn show(&self) -> String;
}

pub(super) fn integer<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    within(text.parse().map_err(|_| "argument couldn't be parsed into an integer")?, range)
}

/// A size: `1k` is 1000 bytes, and `1kb` is 1024.
pub(super) fn bytes<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let (digits, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("", 1), ("b", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000)];
    let mut units = units.into_iter().chain([("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30)]);
    let scale = units.find(|(name, _)| name.eq_ignore_ascii_case(unit));
    let size = scale.and_then(|(_, scale)| digits.parse::<i64>().ok()?.checked_mul(scale));
    within(size.ok_or("argument must be a memory value")?, range)
}

fn within<T: TryFrom<i64>>(value: i64, range: RangeInclusive<i64>) -> Result<T, String> {
    let value = range.contains(&value).then(|| value.try_into().ok()).flatten();
    value.ok_or_else(|| format!("argument must be between {} and {} inclusive", range.start(), range.end()))
}

impl Text for String {
    fn read(&mut self, text: &str) -> Result<(), String> {
        text.clone_into(self);
        Ok(())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

/// A value that is one of a few words.
pub(super) trait Choice: Copy + PartialEq {
    fn choices() -> impl Iterator<Item = (&'static str, Self)>;

    fn complaint() -> String {
        let names: Vec<_> = Self::choices().map(|(name, _)| name).collect();
        format!("argument(s) must be one of the following: {}", names.join(", "))
    }
}

impl<T: Choice> Text for T {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = Self::choices().find(|(name, _)| name.eq_ignore_ascii_case(text)).ok_or_else(Self::complaint)?.1;
        Ok(())
    }

    fn show(&self) -> String {
        Self::choices().filter(|(_, choice)| choice == self).map(|(name, _)| name).collect()
    }
}

impl Choice for bool {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("yes", true), ("no", false)].into_iter()
    }

    fn complaint() -> String {
        "argument must be 'yes' or 'no'".to_owned()
    }
}

impl Choice for Policy {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        Self::ALL.into_iter().map(|policy| (policy.name(), policy))
    }
}

impl Choice for LevelFilter {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        let levels = [Self::TRACE, Self::DEBUG, Self::INFO, Self::WARN, Self::OFF];
        ["debug", "verbose", "notice", "warning", "nothing"].into_iter().zip(levels)
    }
}

/// Whether TLS clients must present a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientCertificates {
    Required,
    Optional,
    Ignored,
}

impl Choice for ClientCertificates {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("yes", Self::Required), ("optional", Self::Optional), ("no", Self::Ignored)].into_iter()
    }
}

/// The channels that a new user may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DefaultChannels {
    All,
    None,
}

impl Choice for DefaultChannels {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("allchannels", Self::All), ("resetchannels", Self::None)].into_iter()
    }
}

/// Who may use a command that is off by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    Nobody,
    Everybody,
    /// Clients on loopback or a Unix socket.
    Local,
}

impl Choice for Availability {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("no", Self::Nobody), ("yes", Self::Everybody), ("local", Self::Local)].into_iter()
    }
}

/// What started the server. Whatever this says, systemd is told that the server is ready if it has asked to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supervisor {
    None,
    Systemd,
    Detected,
}

impl Choice for Supervisor {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("no", Self::None), ("systemd", Self::Systemd), ("auto", Self::Detected)].into_iter()
    }
}

/// Percentiles.
impl Text for Vec<f64> {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let percent = |word: &str| word.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        *self = text
            .split_whitespace()
            .map(percent)
            .collect::<Option<_>>()
            .ok_or("percentiles are numbers from 0 to 100")?;
        Ok(())
    }

    fn show(&self) -> String {
        self.iter().map(f64::to_string).collect::<Vec<_>>().join(" ")
    }
}

/// One address of `bind`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    /// It was written with a `-`, so a machine that lacks it may start without it.
    pub(crate) optional: bool,
}

impl Address {
    pub(super) const LOOPBACK: [Self; 2] = [
        Self { ip: IpAddr::V4(Ipv4Addr::LOCALHOST), optional: false },
        Self { ip: IpAddr::V6(Ipv6Addr::LOCALHOST), optional: true },
    ];

    fn parse(word: &str) -> Result<Self, String> {
        let ip = match word.trim_start_matches('-') {
            "*" => Ipv4Addr::UNSPECIFIED.into(),
            "::*" => Ipv6Addr::UNSPECIFIED.into(),
            name if name.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
            ip => ip.parse().map_err(|_| format!("'{ip}' is not an IP address"))?,
        };
        Ok(Self { ip, optional: word.starts_with('-') })
    }
}

impl Text for Vec<Address> {
    fn read(&mut self, text: &str) -> Result<(), String> {
        *self = text.split_whitespace().map(Address::parse).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn show(&self) -> String {
        let show = |address: &Address| format!("{}{}", if address.optional { "-" } else { "" }, address.ip);
        self.iter().map(show).collect::<Vec<_>>().join(" ")
    }
}

/// The letters of `notify-keyspace-events`, one bit for each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Notifications(u16);

impl Notifications {
    /// In the order that Redis shows them.
    const LETTERS: &str = "g$lshzxetdnKEm";
    /// What `A` stands for.
    const ALL: &str = "g$lshzxetd";

    pub(crate) fn has(self, letter: char) -> bool {
        Self::LETTERS.find(letter).is_some_and(|bit| self.0 & (1 << bit) != 0)
    }

    pub(crate) fn is_on(self) -> bool {
        self.0 != 0
    }
}

impl Text for Notifications {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let letters = text.replace('A', Self::ALL);
        let bits = letters.chars().try_fold(0, |bits, letter| Some(bits | 1 << Self::LETTERS.find(letter)?));
        self.0 = bits.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")?;
        Ok(())
    }

    fn show(&self) -> String {
        Self::LETTERS.chars().filter(|letter| self.has(*letter)).collect::<String>().replace(Self::ALL, "A")
    }
}
