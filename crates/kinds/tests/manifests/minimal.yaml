# The least that makes a valid object, for each kind that can be stored.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: minimal}
---
apiVersion: v1
kind: Endpoints
metadata: {name: minimal}
---
apiVersion: v1
kind: Event
metadata: {name: minimal}
involvedObject: {kind: Node, name: a}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingComponent: example.com/a
reportingInstance: a
action: Tested
reason: Tested
---
apiVersion: v1
kind: LimitRange
metadata: {name: minimal}
---
apiVersion: v1
kind: Namespace
metadata: {name: minimal}
---
apiVersion: v1
kind: Node
metadata: {name: minimal}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: minimal}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: minimal}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /srv/a}}
---
apiVersion: v1
kind: Pod
metadata: {name: minimal}
spec: {containers: [{name: main, image: "app:1"}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: minimal}
template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: minimal}
spec: {template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: minimal}
---
apiVersion: v1
kind: Secret
metadata: {name: minimal}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: minimal}
---
apiVersion: v1
kind: Service
metadata: {name: minimal}
spec: {ports: [{port: 80}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.minimal.example.org}
spec: {group: minimal.example.org, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: minimal}
data: {}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: minimal}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: minimal}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: minimal}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: minimal}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: minimal-view}
regarding: {kind: Pod, namespace: default, name: a}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingController: example.com/a
reportingInstance: a
action: Tested
reason: Tested
type: Normal
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: minimal}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: minimal-view}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: minimal}
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: minimal}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: minimal}
spec:
  signerName: example.com/signer
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlITk1IUUNBUUF3RWpFUU1BNEdBMVVFQXd3SGMyOXRaVzl1WlRCWk1CTUdCeXFHU000OUFnRUdDQ3FHU000OQpBd0VIQTBJQUJPeXpSRnYxaDdMY0QvYXE2WjdwQW5QbG9JWHBaUUJ3QmdUSEllbUFyWWhzT1dyNGZ1dGM0Unk0CjBQcjlIMWtGN0hIK1dIT1FmdXArSXIxdzlMWXFMTmVnQURBS0JnZ3Foa2pPUFFRREFnTkpBREJHQWlFQXJ4YWwKU1lXYnU0WXZKenBMRWNjc0QrUFgzejlJVXNJTjlGYUw2aDFtS2FjQ0lRREpWUmdyTTRDOWQ2c0ZmaU11SnltagpXdExyTXMzeDBhNm52UnJMT0xRRzJRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: minimal}
spec: {controller: example.com/a}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: minimal}
spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.1}
spec: {parentRef: {resource: services, name: a}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: minimal}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: minimal}
spec: {cidrs: [192.0.2.0/24]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: minimal}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: minimal}
roleRef: {kind: ClusterRole, name: minimal}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: minimal}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: minimal}
roleRef: {kind: Role, name: minimal}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: minimal}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: minimal}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: minimal}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: minimal}
storageClassName: a
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: minimal}
provisioner: example.com/a
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: minimal}
spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: minimal}
driverName: a
parameters: {a: b}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: minimal}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: minimal}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [things], operations: [CREATE]}]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: minimal}
spec: {policyName: minimal, validationActions: [Warn]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: minimal}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: minimal.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: minimal, kind: Minimal}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: minimal}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: minimal}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: minimal}
handler: a
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: minimal}
addressType: IPv4
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: minimal}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: minimal}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: minimal}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: minimal}
spec: {driver: a, allNodes: true, pool: {name: a, resourceSliceCount: 1}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: minimal}
spec: {priorityLevelConfiguration: {name: minimal}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: minimal}
spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
