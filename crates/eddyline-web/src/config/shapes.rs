//! Values that may be written in more than one shape, such as one string or a list of them.
//!
//! serde's untagged enums would lose an error's message and place. These types look at the shape first, and then hand
//! the value to the one type that fits.

use std::marker::PhantomData;
use std::ops::Deref;
use std::{fmt, iter};

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    False,
    Scalar,
    List,
    Table,
}

pub(super) trait FromShape<'de>: Sized {
    fn from_shape<D: Deserializer<'de>>(shape: Shape, value: D) -> Result<Self, D::Error>;
}

/// Implements `Deserialize` for a type that is [`FromShape`].
macro_rules! deserialize_by_shape {
    ($type:ty $(where $parameter:ident: $($bound:path),*)?) => {
        impl<'de $(, $parameter: $($bound +)*)?> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(value: D) -> std::result::Result<Self, D::Error> {
                value.deserialize_any($crate::config::shapes::ByShape(std::marker::PhantomData))
            }
        }
    };
}
pub(super) use deserialize_by_shape;

pub(super) struct ByShape<T>(pub(super) PhantomData<T>);

impl<'de, T: FromShape<'de>> Visitor<'de> for ByShape<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text in quotes")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<T, E> {
        T::from_shape(if value { Shape::Scalar } else { Shape::False }, value.into_deserializer())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        T::from_shape(Shape::Scalar, value.into_deserializer())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<T, E> {
        T::from_shape(Shape::Scalar, value.into_deserializer())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_shape(Shape::List, SeqAccessDeserializer::new(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::from_shape(Shape::Table, MapAccessDeserializer::new(table))
    }
}

/// A list, or one value in place of a list of one.
#[derive(Clone, Debug)]
pub(crate) struct OneOrMany<T>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>> FromShape<'de> for OneOrMany<T> {
    fn from_shape<D: Deserializer<'de>>(shape: Shape, value: D) -> Result<Self, D::Error> {
        if shape == Shape::List { Vec::deserialize(value).map(Self) } else { T::deserialize(value).map(Self::from) }
    }
}

deserialize_by_shape!(OneOrMany<T> where T: Deserialize<'de>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> From<T> for OneOrMany<T> {
    fn from(value: T) -> Self {
        Self(vec![value])
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// A table, or just the value of its main key: `"a.log"` is short for `{ path = "a.log" }`.
#[derive(Clone, Debug)]
pub(crate) struct ShortOr<T>(pub(crate) T);

pub(crate) trait ShortForm {
    /// The key that a value by itself stands for. Its type cannot be an `Option`.
    const KEY: &str;
}

impl<'de, T: Deserialize<'de> + ShortForm> FromShape<'de> for ShortOr<T> {
    fn from_shape<D: Deserializer<'de>>(shape: Shape, value: D) -> Result<Self, D::Error> {
        if shape == Shape::Table {
            return T::deserialize(value).map(Self);
        }
        T::deserialize(MapAccessDeserializer::new(OneEntry { key: iter::once(T::KEY), value: Some(value) })).map(Self)
    }
}

deserialize_by_shape!(ShortOr<T> where T: Deserialize<'de>, ShortForm);

impl<T> Deref for ShortOr<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

struct OneEntry<D> {
    key: iter::Once<&'static str>,
    value: Option<D>,
}

impl<'de, D: Deserializer<'de>> MapAccess<'de> for OneEntry<D> {
    type Error = D::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, D::Error> {
        self.key.next().map(|key| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, D::Error> {
        seed.deserialize(self.value.take().expect("serde asks for one value after each key"))
    }
}

/// A value, or `false` to turn off what would otherwise apply.
#[derive(Clone, Debug)]
pub(crate) struct Switch<T>(pub(crate) Option<T>);

impl<'de, T: Deserialize<'de>> FromShape<'de> for Switch<T> {
    fn from_shape<D: Deserializer<'de>>(shape: Shape, value: D) -> Result<Self, D::Error> {
        (shape != Shape::False).then(|| T::deserialize(value)).transpose().map(Self)
    }
}

deserialize_by_shape!(Switch<T> where T: Deserialize<'de>);

/// Implements `Deserialize` through `FromStr`, from text or a whole number. An error for any other value shows `$example`.
macro_rules! deserialize_from_text {
    ($($type:ty: $example:literal),* $(,)?) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(value: D) -> std::result::Result<Self, D::Error> {
                value.deserialize_any($crate::config::shapes::FromText($example, std::marker::PhantomData))
            }
        }
    )*};
}
pub(super) use deserialize_from_text;

pub(super) struct FromText<T>(pub(super) &'static str, pub(super) PhantomData<T>);

impl<T: std::str::FromStr<Err: fmt::Display>> Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a value such as {:?}", self.0)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }
}
