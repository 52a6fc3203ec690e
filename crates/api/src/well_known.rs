//! The names that several components must spell alike. Those of claims and volumes are in [`crate::storage`].

/// A node's label.
pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// A node's or a volume's label.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// A node's or a volume's label.
pub const REGION: &str = "topology.kubernetes.io/region";
/// An EndpointSlice's label: the Service that it belongs to.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// A pod's annotation: it stands for one that a node runs from a file.
pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// An IngressClass's annotation: if `true`, an Ingress that names no class gets this one.
pub const DEFAULT_INGRESS_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
/// An Ingress's annotation, older than `ingressClassName`.
pub const INGRESS_CLASS: &str = "kubernetes.io/ingress.class";
/// A DaemonSet's annotation. It counts the changes to the template, for clients from before ControllerRevisions.
pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// The taint of a node that is not Ready.
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The taint of a node that has fallen silent.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// A finalizer that holds an object until its dependents no longer name it.
pub const ORPHAN: &str = "orphan";
/// A finalizer that holds an object until its dependents are gone.
pub const FOREGROUND: &str = "foregroundDeletion";

/// A pod's condition: it is about to be ended, through no fault of its own.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";
