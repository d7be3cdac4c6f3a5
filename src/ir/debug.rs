//! Structured values for debug info, and the frontend's calls that ops were built in.

use std::{fmt, panic::Location, sync::Arc};

use indexmap::IndexMap;

use crate::id::id;
use crate::tensor::{HostTensor, TensorType};

/// A structured value. It serialises as plain JSON, with integers exact and lists in order.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum DebugValue {
    /// Text.
    Text(String),
    /// Any 64-bit integer, signed or not.
    Integer(i128),
    /// A float.
    Float(f64),
    /// A boolean.
    Bool(bool),
    /// A list.
    List(Vec<DebugValue>),
    /// A map, in the order of its entries.
    Map(IndexMap<String, DebugValue>),
}

impl DebugValue {
    /// A map of `entries`. A repeated key gains a `'` each time, so that no entry is lost.
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, &'a dyn ToDebugValue)>) -> Self {
        let mut map = IndexMap::new();
        for (key, value) in entries {
            let mut key = key.to_owned();
            while map.contains_key(&key) {
                key.push('\'');
            }
            map.insert(key, value.to_debug_value());
        }
        Self::Map(map)
    }
}

/// What can stand in debug info. It is called only when the details are asked for.
pub trait ToDebugValue {
    /// The value.
    fn to_debug_value(&self) -> DebugValue;
}

macro_rules! debug_values {
    ($($($ty:ty),+ => |$this:ident| $value:expr;)+) => {$($(
        impl $crate::ir::ToDebugValue for $ty {
            fn to_debug_value(&self) -> $crate::ir::DebugValue {
                let $this = self;
                $value
            }
        }
    )+)+};
}
pub(crate) use debug_values;

debug_values! {
    DebugValue => |value| value.clone();
    &str, String => |text| DebugValue::Text(text.to_string());
    i32, u32, i64, u64, usize => |integer| DebugValue::Integer(*integer as i128);
    f32, f64 => |float| DebugValue::Float(Into::into(*float));
    bool => |value| DebugValue::Bool(*value);
    TensorType => |ty| DebugValue::map([("type", &ty.dtype.name() as &dyn ToDebugValue), ("shape", &ty.shape.to_vec())]);
    HostTensor => |tensor| tensor.ty().to_debug_value();
    serde_json::Value => |json| match json {
        serde_json::Value::Null => DebugValue::List(Vec::new()),
        serde_json::Value::Bool(value) => DebugValue::Bool(*value),
        serde_json::Value::Number(number) => number.as_i128().map_or(DebugValue::Float(number.as_f64().unwrap_or(f64::NAN)), DebugValue::Integer),
        serde_json::Value::String(text) => text.to_debug_value(),
        serde_json::Value::Array(items) => items.to_debug_value(),
        serde_json::Value::Object(fields) => DebugValue::map(fields.iter().map(|(key, value)| (key.as_str(), value as _))),
    };
}

impl<T: ToDebugValue> ToDebugValue for Vec<T> {
    fn to_debug_value(&self) -> DebugValue {
        DebugValue::List(self.iter().map(T::to_debug_value).collect())
    }
}

/// A list of at most one value.
impl<T: ToDebugValue> ToDebugValue for Option<T> {
    fn to_debug_value(&self) -> DebugValue {
        DebugValue::List(self.iter().map(T::to_debug_value).collect())
    }
}

id!(pub(crate) CallId, "call");

/// A call of a frontend's own API; see [`Builder::within`](super::Builder::within).
#[derive(Clone)]
pub struct Call {
    pub(crate) layer: String,
    pub(crate) api: String,
    pub(crate) arguments: Vec<(String, Arc<dyn ToDebugValue + Send + Sync>)>,
    pub(crate) caller: &'static Location<'static>,
    pub(crate) parent: Option<CallId>,
}

impl Call {
    /// A call of the function `api`, in the frontend named `layer`.
    #[track_caller]
    pub fn new(layer: &str, api: &str) -> Self {
        Self {
            layer: layer.into(),
            api: api.into(),
            arguments: Vec::new(),
            caller: Location::caller(),
            parent: None,
        }
    }

    /// Adds an argument. It is converted only if debug info is asked for.
    pub fn argument(
        mut self,
        name: &str,
        value: impl ToDebugValue + Send + Sync + 'static,
    ) -> Self {
        self.arguments.push((name.into(), Arc::new(value)));
        self
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{} at {}", self.layer, self.api, self.caller)
    }
}
