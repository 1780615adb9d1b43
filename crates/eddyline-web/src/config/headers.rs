//! Header fields that a site or a route sets or removes.

use std::collections::BTreeMap;
use std::str::FromStr;

use eddyline_http::Headers;
use serde::Deserialize;

use super::shapes::deserialize_from_text;
use super::{OneOrMany, Switch};

deserialize_from_text! {
    Name: "cache-control",
    Value: "no-store",
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Name, Switch<OneOrMany<Value>>>")]
pub(crate) struct Fields(pub(crate) Vec<Field>);

#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// In lower case.
    pub(crate) name: String,
    /// With none, the field is removed.
    pub(crate) values: Vec<String>,
}

impl Fields {
    /// Adds a field that is written as `Name: value`.
    pub(crate) fn add_line(&mut self, line: &str) -> Result<(), String> {
        let (name, value) = line.split_once(':').ok_or("write it as 'Name: value'")?;
        self.add(name.trim().parse()?, vec![value.trim().parse()?]);
        Ok(())
    }

    fn add(&mut self, Name(name): Name, values: Vec<Value>) {
        let (name, values) = (name.to_ascii_lowercase(), values.into_iter().map(|Value(value)| value));
        match self.0.iter_mut().find(|field| field.name == name) {
            Some(field) => field.values.extend(values),
            None => self.0.push(Field { name, values: values.collect() }),
        }
    }
}

impl From<BTreeMap<Name, Switch<OneOrMany<Value>>>> for Fields {
    fn from(table: BTreeMap<Name, Switch<OneOrMany<Value>>>) -> Self {
        let mut fields = Self::default();
        table.into_iter().for_each(|(name, Switch(values))| fields.add(name, values.unwrap_or_default().0));
        fields
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name(String);

struct Value(String);

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        const FRAMING: [&str; 5] = ["connection", "content-length", "content-range", "transfer-encoding", "upgrade"];
        if let Some(name) = FRAMING.iter().find(|framing| framing.eq_ignore_ascii_case(name)) {
            return Err(format!("the server sets {name} itself; leave it out"));
        }
        Headers::new().append(name, "").map_err(|_| format!("{name:?} is not a header's name, which is one word"))?;
        Ok(Self(name.to_owned()))
    }
}

impl FromStr for Value {
    type Err = &'static str;

    fn from_str(value: &str) -> Result<Self, Self::Err> {
        let cure = "a header's value cannot have a line break or another control character; write it on one line";
        Headers::new().append("name", value).map_err(|_| cure)?;
        Ok(Self(value.to_owned()))
    }
}
