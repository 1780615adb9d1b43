//! Why a command failed, in the words of Redis.

use std::borrow::Cow;

/// What a command returns. On an error, whatever it wrote to the reply is discarded.
pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// An error reply. Its first word is the code that clients match on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    /// The wrong number of arguments. The dispatcher adds the command's name.
    Arity,
    Text(Cow<'static, str>),
}

impl Error {
    pub(crate) const SYNTAX: Self = Self::fixed("ERR syntax error");
    pub(crate) const WRONG_TYPE: Self =
        Self::fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub(crate) const NOT_INTEGER: Self = Self::fixed("ERR value is not an integer or out of range");
    pub(crate) const NOT_FLOAT: Self = Self::fixed("ERR value is not a valid float");
    pub(crate) const NOT_POSITIVE: Self = Self::fixed("ERR value is out of range, must be positive");
    pub(crate) const NO_SUCH_KEY: Self = Self::fixed("ERR no such key");

    /// For a subcommand whose row cannot say how many words it takes at most.
    pub(crate) fn too_many_arguments(args: &[&[u8]]) -> Self {
        let (command, subcommand) = (String::from_utf8_lossy(args[0]).to_uppercase(), String::from_utf8_lossy(args[1]));
        format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {command} HELP.").into()
    }

    pub(crate) const fn fixed(text: &'static str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Arity => "ERR wrong number of arguments",
            Self::Text(text) => text,
        })
    }
}

impl From<&'static str> for Error {
    fn from(text: &'static str) -> Self {
        Self::fixed(text)
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}
