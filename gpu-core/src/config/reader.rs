//! Hands a table of the config file to serde, forgiving what people type.
//!
//! Every value reaches its field as text, so `30` and `"30"` mean the same, and the field's parser
//! is the one that its flag uses. A single value stands for a list of one. An error names the key.

use super::section::scalar;
use anyhow::Result;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use std::fmt;
use toml::{Table, Value};

pub(super) fn read<T: DeserializeOwned>(table: Table) -> Result<T> {
    let settings = table.into_iter().map(|(key, value)| (key.clone(), Setting { key, value }));
    Ok(T::deserialize(MapDeserializer::new(settings))?)
}

/// Reads a field with a parser of text. The field may also be an `Option` of the parser's result.
pub(super) fn parse_with<'de, D: Deserializer<'de>, T, Field: From<T>>(
    value: D,
    parse: fn(&str) -> Result<T>,
) -> Result<Field, D::Error> {
    value.deserialize_str(TextVisitor(parse)).map(Field::from)
}

struct TextVisitor<T>(fn(&str) -> Result<T>);

impl<T> Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(|error| E::custom(format_args!("{error:#}")))
    }
}

/// One value of the file, with its key for the sake of errors.
struct Setting {
    key: String,
    value: Value,
}

impl<'de> Deserializer<'de> for Setting {
    type Error = BadSetting;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        scalar(&self.key, self.value, |text| Ok(visitor.visit_str::<BadSetting>(text)?))
            .map_err(|error| BadSetting(format!("{error:#}")))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        let values = match self.value {
            Value::Array(values) => values,
            single => vec![single],
        };
        let items = values.into_iter().map(|value| Self { key: self.key.clone(), value });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BadSetting> {
        let Self { key, value } = self;
        if !value.is_table() {
            return Err(BadSetting(format!(
                "`{key}` is a section; write [{key}] on a line of its own"
            )));
        }
        value.deserialize_map(visitor).map_err(|error| BadSetting(error.message().into()))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, BadSetting> for Setting {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[derive(Debug)]
pub(super) struct BadSetting(String);

impl BadSetting {
    /// An unknown key is refused, since a misspelt limit would silently be no limit.
    pub(super) fn unknown(key: &str, known: &[&str]) -> Self {
        Self(format!("unknown setting `{key}`; the settings are {}", known.join(", ")))
    }
}

impl de::Error for BadSetting {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        let Self(message) = Self::unknown(key, known);
        Self(format!("{message}; gpu-reap's own go under [reap]"))
    }
}

impl fmt::Display for BadSetting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadSetting {}
