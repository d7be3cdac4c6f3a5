//! Making ops from their kind and attributes.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::{Attributes, OpResult, Operator};
use crate::{Error, Result};

type Maker = Arc<dyn Fn(Attributes) -> OpResult<Arc<dyn Operator>> + Send + Sync>;

/// The ops that the text form can name. The default holds the built-in ones.
#[derive(Clone)]
pub struct Registry {
    makers: IndexMap<String, Maker>,
    /// The kind for each ONNX domain and op type.
    pub(crate) onnx_names: IndexMap<[String; 2], String>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self { makers: IndexMap::new(), onnx_names: IndexMap::new() };
        super::collective::register(&mut registry);
        super::pieces::register(&mut registry);
        super::training::register(&mut registry);
        super::transfer::register(&mut registry);
        super::view::register(&mut registry);
        super::unary::register(&mut registry);
        super::binary::register(&mut registry);
        registry.add_plain(super::MatMul);
        registry.add::<super::Conv>("Conv");
        registry.add::<super::ConvTranspose>("ConvTranspose");
        registry.add::<super::Pool>("Pool");
        registry.add::<super::Gather>("Gather");
        registry.add::<super::GatherElements>("GatherElements");
        registry.add::<super::GatherNd>("GatherNd");
        registry.add::<super::ScatterElements>("ScatterElements");
        registry.add::<super::ScatterNd>("ScatterNd");
        registry.add::<super::CumSum>("CumSum");
        registry.add::<super::Reduce>("Reduce");
        registry.add::<super::ArgReduce>("ArgReduce");
        registry.add::<super::Softmax>("Softmax");
        registry.add::<super::Norm>("Norm");
        registry.add::<super::Opaque>("Opaque");
        registry
    }
}

impl Registry {
    /// Adds an op whose attributes are its serialised fields. A kind may be registered only once.
    pub fn register<T: Operator + DeserializeOwned>(&mut self, kind: &str) -> Result<()> {
        if self.makers.contains_key(kind) {
            return Err(Error::Model(format!("an op named {kind} is already registered")));
        }
        self.add::<T>(kind);
        Ok(())
    }

    /// Makes ONNX nodes of `domain` and `op_type` import as the registered op `kind`. The domain
    /// must be the frontend's own, and a name may be registered only once.
    pub fn register_onnx(&mut self, domain: &str, op_type: &str, kind: &str) -> Result<()> {
        let name = [domain.to_owned(), op_type.to_owned()];
        let cause = if !self.makers.contains_key(kind) {
            format!("no op named {kind} is registered")
        } else if ["", "ai.onnx", "ai.graphcore", "tilewright"].contains(&domain) {
            format!("the ONNX domain {domain:?} is built in; use one of your own")
        } else if self.onnx_names.contains_key(&name) {
            format!("the ONNX op {domain}.{op_type} is already registered")
        } else {
            self.onnx_names.insert(name, kind.into());
            return Ok(());
        };
        Err(Error::Model(cause))
    }

    pub(super) fn add<T: Operator + DeserializeOwned>(&mut self, kind: &str) {
        let maker = |attributes: Attributes| -> OpResult<Arc<dyn Operator>> {
            // A unit struct deserialises from null, and a struct of defaults from an empty map.
            let unit = attributes.is_empty().then(|| T::deserialize(serde_json::Value::Null).ok());
            match unit.flatten() {
                Some(operator) => Ok(Arc::new(operator)),
                None => match T::deserialize(attributes) {
                    Ok(operator) => Ok(Arc::new(operator)),
                    Err(error) => Err(error.to_string()),
                },
            }
        };
        self.makers.insert(kind.to_owned(), Arc::new(maker));
    }

    /// Adds an op that has no attributes, under its own kind.
    pub(super) fn add_plain(&mut self, operator: impl Operator) {
        let operator: Arc<dyn Operator> = Arc::new(operator);
        let kind = operator.kind().to_owned();
        let maker = move |attributes: Attributes| match attributes.keys().next() {
            None => Ok(operator.clone()),
            Some(key) => Err(format!("it has no attribute `{key}`")),
        };
        self.makers.insert(kind, Arc::new(maker));
    }

    #[cfg(test)]
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &str> {
        self.makers.keys().map(String::as_str)
    }

    /// Makes the op of `kind` with `attributes`.
    pub(crate) fn make(&self, kind: &str, attributes: Attributes) -> OpResult<Arc<dyn Operator>> {
        let maker = self.makers.get(kind).ok_or_else(|| format!("there is no op named {kind}"))?;
        maker(attributes).map_err(|cause| format!("{kind}: {cause}"))
    }
}
