//! Cluster IPs and node ports.
//!
//! Each is a key of its own in the store, written and deleted in the same commit as its Service. So none is given out
//! twice or leaks, whatever fails and however many servers there are. An address's key is its `IPAddress` object.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use coracle_api::json;
use coracle_kinds::{FieldError, Problem, has_node_ports};
use coracle_store::{Action, Change};
use serde_json::{Value, json};

use crate::cache::{self, Cache, Collection};
use crate::catalog::{Catalog, Served};
use crate::error::Error;
use crate::metadata;
use crate::verbs::Call;

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
const RESERVED_PORTS: u32 = 86;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Address(Ipv4Addr),
    Port(u32),
}

pub struct Claims {
    services: Arc<Served>,
    addresses: Arc<Served>,
    ports: Arc<Collection>,
    endpoints: Arc<Served>,
}

impl Claims {
    pub fn new(catalog: &Catalog, cache: &mut Cache) -> Result<Self, Error> {
        Ok(Self {
            services: catalog.find("", "v1", "services")?.clone(),
            addresses: catalog.find("networking.k8s.io", "v1", "ipaddresses")?.clone(),
            ports: cache.collection("nodeports.coracle", None),
            endpoints: catalog.find("", "v1", "endpoints")?.clone(),
        })
    }

    /// If `new` is a Service, gives it what it lacks and checks what it asks for. Returns the changes to its claims.
    pub fn allocate(&self, call: &Call, old: Option<&Value>, new: &mut Value) -> Result<Vec<Change>, Error> {
        if !Arc::ptr_eq(call.served, &self.services) {
            return Ok(Vec::new());
        }
        let held = old.map(claims).unwrap_or_default();
        self.allocate_address(call, &held, new)?;
        self.allocate_ports(call, &held, new)?;
        let wanted = claims(new);
        let taken = wanted.difference(&held).map(|&claim| self.take(call, claim));
        taken.chain(held.difference(&wanted).filter_map(|&claim| self.free(claim)).map(Ok)).collect()
    }

    /// What goes with an object that is removed: a Service's claims, and its Endpoints, which name no owner.
    pub fn release(&self, call: &Call, old: &Value) -> Result<Vec<Change>, Error> {
        if !Arc::ptr_eq(call.served, &self.services) {
            return Ok(Vec::new());
        }
        Ok(claims(old).into_iter().filter_map(|claim| self.free(claim)).chain(self.delete_endpoints(call)?).collect())
    }

    fn delete_endpoints(&self, call: &Call) -> Result<Option<Change>, Error> {
        let (collection, key) = (&self.endpoints.collection, cache::key(call.namespace, call.name));
        let Some(stored) = collection.get(&key) else { return Ok(None) };
        let mut endpoints = stored.document.parse()?;
        let action = if metadata::finalizers(&endpoints).is_empty() {
            Action::Delete
        } else if metadata::is_deleting(&endpoints) {
            Action::Keep
        } else {
            metadata::remove(&mut endpoints, "resourceVersion");
            metadata::set(&mut endpoints, "deletionTimestamp", metadata::stamp(call.now()));
            metadata::set(&mut endpoints, "deletionGracePeriodSeconds", 0);
            Action::Put(json::encode(self.endpoints.ty(), &endpoints).into())
        };
        Ok(Some(Change { key: collection.store_key(&key), expected: Some(stored.revision), action }))
    }

    /// Refuses to delete an `IPAddress` that a Service is using: it could then be given to a second one.
    pub fn protect(&self, call: &Call, object: &Value) -> Result<(), Error> {
        let (true, Ok(address)) = (Arc::ptr_eq(call.served, &self.addresses), call.name.parse()) else { return Ok(()) };
        let parent = |name| object["spec"]["parentRef"][name].as_str().unwrap_or_default();
        let key = cache::key(parent("namespace"), parent("name"));
        match self.services.collection.get(&key) {
            Some(service) if claims(&service.document.parse()?).contains(&Claim::Address(address)) => {
                Err(Error::forbidden(call.resource(), call.name, format!("the Service {key} is using it")))
            }
            _ => Ok(()),
        }
    }

    fn allocate_address(&self, call: &Call, held: &BTreeSet<Claim>, service: &mut Value) -> Result<(), Error> {
        let spec = &mut service["spec"];
        let range = call.server.config.service_range;
        let usable = range.network().to_bits() + 1..=range.broadcast().to_bits() - 1;
        let claim = |number| Claim::Address(Ipv4Addr::from_bits(number));
        let asked = spec["clusterIP"].as_str().unwrap_or_default();
        if let Ok(address) = asked.parse::<Ipv4Addr>() {
            let why = match address.to_bits() {
                number if held.contains(&claim(number)) => return Ok(()),
                // Validation refuses a change of address, and says it better.
                _ if held.iter().any(|claim| matches!(claim, Claim::Address(_))) => return Ok(()),
                number if !usable.contains(&number) => format!("the provided IP is not in the valid range, {range}"),
                number if !call.options.dry_run && !self.is_free(claim(number)) => {
                    "provided IP is already allocated".into()
                }
                _ => return Ok(()),
            };
            return Err(refusal(
                call,
                "spec.clusterIPs",
                json!([asked]),
                format!("failed to allocate IP {asked}: {why}"),
            ));
        }
        // Validation refuses the other addresses and families, and says why.
        let is_open = asked.is_empty() && spec["clusterIPs"][0].is_null() && spec["ipFamilies"][0] == "IPv4";
        if is_open && spec["type"] != "ExternalName" {
            let reserved = ((usable.end() - usable.start()) / 16).clamp(16, 256);
            let number = pick(call, usable, reserved, |number| self.is_free(claim(number)));
            let address = Ipv4Addr::from_bits(number.ok_or_else(|| full("cluster IP"))?).to_string();
            spec["clusterIPs"] = json!([address]);
            spec["clusterIP"] = address.into();
        }
        Ok(())
    }

    fn allocate_ports(&self, call: &Call, held: &BTreeSet<Claim>, service: &mut Value) -> Result<(), Error> {
        let asked = claims(service);
        let spec = &mut service["spec"];
        if !has_node_ports(spec) {
            return Ok(());
        }
        let mut pool = PortPool { claims: self, call, held, asked, used: BTreeSet::new() };
        let needs_ports = spec["type"] == "NodePort" || spec["allocateLoadBalancerNodePorts"] != false;
        let ports = spec["ports"].as_array_mut().map_or(&mut [][..], Vec::as_mut_slice);
        // TCP and UDP on one port share their node port, also when only the second names it.
        let pair = |port: &Value| Some((port["port"].as_i64(), port["nodePort"].as_i64()?));
        let mut shared: BTreeMap<_, _> = ports.iter().rev().filter_map(pair).collect();
        let mut settled = BTreeSet::new();
        for (index, port) in ports.iter_mut().enumerate() {
            let own = port["port"].as_i64();
            let number = match port["nodePort"].as_i64().or(shared.get(&own).copied().filter(|_| needs_ports)) {
                Some(number) if settled.contains(&(own, number)) => number,
                Some(number) => pool
                    .take(number)
                    .map_err(|why| refusal(call, &format!("spec.ports[{index}].nodePort"), number.into(), why))?,
                None if needs_ports => pool.take_any()?,
                None => continue,
            };
            shared.entry(own).or_insert(number);
            settled.insert((own, number));
            port["nodePort"] = number.into();
        }
        if spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local" {
            let refused = |why| Error::internal(format!("failed to allocate spec.healthCheckNodePort: {why}"));
            let asked = spec["healthCheckNodePort"].as_i64().map(|number| pool.take(number).map_err(refused));
            spec["healthCheckNodePort"] = asked.unwrap_or_else(|| pool.take_any())?.into();
        }
        Ok(())
    }

    fn locate(&self, claim: Claim) -> (&Collection, String) {
        match claim {
            Claim::Address(address) => (&self.addresses.collection, address.to_string()),
            Claim::Port(port) => (&self.ports, port.to_string()),
        }
    }

    fn is_free(&self, claim: Claim) -> bool {
        let (collection, key) = self.locate(claim);
        collection.get(&key).is_none()
    }

    fn take(&self, call: &Call, claim: Claim) -> Result<Change, Error> {
        let (collection, key) = self.locate(claim);
        let parent = json!({"resource": "services", "namespace": call.namespace, "name": call.name});
        let mut object = json!({"metadata": {"name": key}, "spec": {"parentRef": parent}});
        let bytes = match claim {
            Claim::Port(_) => serde_json::to_vec(&object)?,
            Claim::Address(_) => {
                (object["apiVersion"], object["kind"]) = (json!(self.addresses.api_version), json!("IPAddress"));
                metadata::set(&mut object, "uid", call.server.config.random.uid());
                metadata::set(&mut object, "creationTimestamp", metadata::stamp(call.now()));
                let labels = json!({
                    "ipaddress.kubernetes.io/ip-family": "IPv4",
                    "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
                });
                metadata::set(&mut object, "labels", labels);
                json::encode(self.addresses.ty(), &object)
            }
        };
        Ok(Change { key: collection.store_key(&key), expected: None, action: Action::Put(bytes.into()) })
    }

    fn free(&self, claim: Claim) -> Option<Change> {
        let (collection, key) = self.locate(claim);
        let expected = Some(collection.get(&key)?.revision);
        Some(Change { key: collection.store_key(&key), expected, action: Action::Delete })
    }
}

/// The node ports, as one write to one Service sees them.
struct PortPool<'a> {
    claims: &'a Claims,
    call: &'a Call<'a>,
    /// By the Service before this write.
    held: &'a BTreeSet<Claim>,
    /// By number, anywhere in the Service.
    asked: BTreeSet<Claim>,
    used: BTreeSet<u32>,
}

impl PortPool<'_> {
    fn take(&mut self, asked: i64) -> Result<i64, String> {
        let Some(number) = u32::try_from(asked).ok().filter(|number| NODE_PORTS.contains(number)) else {
            let (first, last) = NODE_PORTS.into_inner();
            let why = format!("provided port is not in the valid range. The range of valid ports is {first}-{last}");
            // Upstream's dry run does not look at the range.
            return if self.call.options.dry_run { Ok(asked) } else { Err(why) };
        };
        let claim = Claim::Port(number);
        if self.used.insert(number) && (self.held.contains(&claim) || self.claims.is_free(claim)) {
            return Ok(asked);
        }
        Err("provided port is already allocated".into())
    }

    fn take_any(&mut self) -> Result<i64, Error> {
        let is_free = |number| {
            let claim = Claim::Port(number);
            !self.used.contains(&number) && !self.asked.contains(&claim) && self.claims.is_free(claim)
        };
        let number = pick(self.call, NODE_PORTS, RESERVED_PORTS, is_free).ok_or_else(|| full("node port"))?;
        self.used.insert(number);
        Ok(number.into())
    }
}

fn claims(service: &Value) -> BTreeSet<Claim> {
    let spec = &service["spec"];
    let address = spec["clusterIP"].as_str().and_then(|text| text.parse().ok()).map(Claim::Address);
    let ports = spec["ports"].as_array().into_iter().flatten().map(|port| &port["nodePort"]);
    let ports = ports.chain([&spec["healthCheckNodePort"]]).filter_map(|port| u32::try_from(port.as_u64()?).ok());
    address.into_iter().chain(ports.filter(|_| has_node_ports(spec)).map(Claim::Port)).collect()
}

/// A free number from a random place in `range`. The first `reserved` are left for those who ask by number, until
/// nothing else is free.
fn pick(call: &Call, range: RangeInclusive<u32>, reserved: u32, is_free: impl Fn(u32) -> bool) -> Option<u32> {
    let (first, last) = range.into_inner();
    let open = first.saturating_add(reserved).min(last);
    let start = open + u32::try_from(call.server.config.random.below(u64::from(last - open) + 1)).ok()?;
    (start..=last).chain(open..start).chain(first..open).find(|&number| is_free(number))
}

fn full(what: &str) -> Error {
    Error::internal(format!("failed to allocate a {what}: range is full"))
}

fn refusal(call: &Call, field: &str, value: Value, detail: String) -> Error {
    Error::invalid("", "Service", call.name, &[FieldError::new(field, Problem::Invalid, Some(value), detail)])
}
