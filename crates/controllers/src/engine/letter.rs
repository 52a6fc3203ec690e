//! An object on its way to the server, and the little that the executor reads of the reply.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_client::{DynamicObject, Resource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The many pods of one plan share all but their metadata. Of a reply only the version is decoded.
#[derive(Clone, Default)]
pub struct Letter {
    pub metadata: ObjectMeta,
    rest: Option<Arc<DynamicObject>>,
}

impl Letter {
    pub fn of(object: &Arc<DynamicObject>) -> Self {
        Self { metadata: object.metadata.clone(), rest: Some(object.clone()) }
    }
}

impl Serialize for Letter {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Whole<'a> {
            metadata: &'a ObjectMeta,
            #[serde(flatten)]
            rest: Option<&'a serde_json::Value>,
        }
        Whole { metadata: &self.metadata, rest: self.rest.as_ref().map(|object| &object.data) }.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Letter {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Reply {
            metadata: Version,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            resource_version: Option<String>,
        }
        let Version { resource_version } = Reply::deserialize(source)?.metadata;
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, rest: None })
    }
}

impl Resource for Letter {
    type DynamicType = <DynamicObject as Resource>::DynamicType;
    type Scope = <DynamicObject as Resource>::Scope;

    fn kind(resource: &Self::DynamicType) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &Self::DynamicType) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &Self::DynamicType) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &Self::DynamicType) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
