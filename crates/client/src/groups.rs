//! One client for each stable group and version, all made from the table in this file.
//!
//! A [`Clientset`] hands them out, and each can be built alone: `CoreV1::new(config)`.

use crate::{Clientset, Config, ResourceClient, RestClient, Result};

macro_rules! groups {
    ($($accessor:ident: $Group:ident = $name:literal in $($module:ident)::+ { $($resources:tt)* })*) => {$(
        #[doc = concat!("The resources of `", $name, "`.")]
        #[derive(Clone, Debug)]
        pub struct $Group(RestClient);

        impl Clientset {
            #[doc = concat!("The resources of `", $name, "`.")]
            pub fn $accessor(&self) -> $Group {
                $Group(self.rest().clone())
            }
        }

        const _: () = {
            use k8s_openapi::$($module)::+ as types;

            impl $Group {
                /// Builds a client of this group alone.
                pub fn new(config: Config) -> Result<Self> {
                    RestClient::new(config).map(Self)
                }

                resources! { $($resources)* }
            }
        };
    )*};
}

macro_rules! resources {
    ($($accessor:ident($($namespace:ident)?): $Kind:ident,)*) => {$(
        #[doc = concat!("`", stringify!($Kind), "` objects.")]
        $(#[doc = concat!("An empty `", stringify!($namespace), "` means all of them.")])?
        pub fn $accessor(&self $(, $namespace: &str)?) -> ResourceClient<types::$Kind> {
            ResourceClient::typed(&self.0, [$($namespace,)? ""][0])
        }
    )*};
}

groups! {
    admissionregistration_v1: AdmissionregistrationV1 = "admissionregistration.k8s.io/v1" in api::admissionregistration::v1 {
        mutating_webhook_configurations(): MutatingWebhookConfiguration,
        validating_admission_policies(): ValidatingAdmissionPolicy,
        validating_admission_policy_bindings(): ValidatingAdmissionPolicyBinding,
        validating_webhook_configurations(): ValidatingWebhookConfiguration,
    }
    apiextensions_v1: ApiextensionsV1 = "apiextensions.k8s.io/v1" in apiextensions_apiserver::pkg::apis::apiextensions::v1 {
        custom_resource_definitions(): CustomResourceDefinition,
    }
    apiregistration_v1: ApiregistrationV1 = "apiregistration.k8s.io/v1" in kube_aggregator::pkg::apis::apiregistration::v1 {
        api_services(): APIService,
    }
    apps_v1: AppsV1 = "apps/v1" in api::apps::v1 {
        controller_revisions(namespace): ControllerRevision,
        daemon_sets(namespace): DaemonSet,
        deployments(namespace): Deployment,
        replica_sets(namespace): ReplicaSet,
        stateful_sets(namespace): StatefulSet,
    }
    authentication_v1: AuthenticationV1 = "authentication.k8s.io/v1" in api::authentication::v1 {
        self_subject_reviews(): SelfSubjectReview,
        token_reviews(): TokenReview,
    }
    authorization_v1: AuthorizationV1 = "authorization.k8s.io/v1" in api::authorization::v1 {
        local_subject_access_reviews(namespace): LocalSubjectAccessReview,
        self_subject_access_reviews(): SelfSubjectAccessReview,
        self_subject_rules_reviews(): SelfSubjectRulesReview,
        subject_access_reviews(): SubjectAccessReview,
    }
    autoscaling_v1: AutoscalingV1 = "autoscaling/v1" in api::autoscaling::v1 {
        horizontal_pod_autoscalers(namespace): HorizontalPodAutoscaler,
    }
    autoscaling_v2: AutoscalingV2 = "autoscaling/v2" in api::autoscaling::v2 {
        horizontal_pod_autoscalers(namespace): HorizontalPodAutoscaler,
    }
    batch_v1: BatchV1 = "batch/v1" in api::batch::v1 {
        cron_jobs(namespace): CronJob,
        jobs(namespace): Job,
    }
    certificates_v1: CertificatesV1 = "certificates.k8s.io/v1" in api::certificates::v1 {
        certificate_signing_requests(): CertificateSigningRequest,
    }
    coordination_v1: CoordinationV1 = "coordination.k8s.io/v1" in api::coordination::v1 {
        leases(namespace): Lease,
    }
    core_v1: CoreV1 = "v1" in api::core::v1 {
        config_maps(namespace): ConfigMap,
        endpoints(namespace): Endpoints,
        events(namespace): Event,
        limit_ranges(namespace): LimitRange,
        persistent_volume_claims(namespace): PersistentVolumeClaim,
        pods(namespace): Pod,
        pod_templates(namespace): PodTemplate,
        replication_controllers(namespace): ReplicationController,
        resource_quotas(namespace): ResourceQuota,
        secrets(namespace): Secret,
        services(namespace): Service,
        service_accounts(namespace): ServiceAccount,
        component_statuses(): ComponentStatus,
        namespaces(): Namespace,
        nodes(): Node,
        persistent_volumes(): PersistentVolume,
    }
    discovery_v1: DiscoveryV1 = "discovery.k8s.io/v1" in api::discovery::v1 {
        endpoint_slices(namespace): EndpointSlice,
    }
    events_v1: EventsV1 = "events.k8s.io/v1" in api::events::v1 {
        events(namespace): Event,
    }
    flowcontrol_v1: FlowcontrolV1 = "flowcontrol.apiserver.k8s.io/v1" in api::flowcontrol::v1 {
        flow_schemas(): FlowSchema,
        priority_level_configurations(): PriorityLevelConfiguration,
    }
    networking_v1: NetworkingV1 = "networking.k8s.io/v1" in api::networking::v1 {
        ingresses(namespace): Ingress,
        network_policies(namespace): NetworkPolicy,
        ingress_classes(): IngressClass,
        ip_addresses(): IPAddress,
        service_cidrs(): ServiceCIDR,
    }
    node_v1: NodeV1 = "node.k8s.io/v1" in api::node::v1 {
        runtime_classes(): RuntimeClass,
    }
    policy_v1: PolicyV1 = "policy/v1" in api::policy::v1 {
        pod_disruption_budgets(namespace): PodDisruptionBudget,
    }
    rbac_v1: RbacV1 = "rbac.authorization.k8s.io/v1" in api::rbac::v1 {
        roles(namespace): Role,
        role_bindings(namespace): RoleBinding,
        cluster_roles(): ClusterRole,
        cluster_role_bindings(): ClusterRoleBinding,
    }
    resource_v1: ResourceV1 = "resource.k8s.io/v1" in api::resource::v1 {
        resource_claims(namespace): ResourceClaim,
        resource_claim_templates(namespace): ResourceClaimTemplate,
        device_classes(): DeviceClass,
        resource_slices(): ResourceSlice,
    }
    scheduling_v1: SchedulingV1 = "scheduling.k8s.io/v1" in api::scheduling::v1 {
        priority_classes(): PriorityClass,
    }
    storage_v1: StorageV1 = "storage.k8s.io/v1" in api::storage::v1 {
        csi_storage_capacities(namespace): CSIStorageCapacity,
        csi_drivers(): CSIDriver,
        csi_nodes(): CSINode,
        storage_classes(): StorageClass,
        volume_attachments(): VolumeAttachment,
        volume_attributes_classes(): VolumeAttributesClass,
    }
}
