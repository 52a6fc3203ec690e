# Valid objects for configuration and networking. The tests change each field in turn.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: full, generateName: a-, labels: {a: b}, annotations: {A.b/c: d}, finalizers: [example.com/a]}
data: {a.txt: a}
binaryData: {other: YQ==}
immutable: true
---
apiVersion: v1
kind: Secret
metadata: {name: tls}
type: kubernetes.io/basic-auth
data: {username: YQ==}
stringData: {a: b}
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
data: {.dockerconfigjson: e30=}
immutable: true
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: full}
secrets: [{name: a, namespace: a}]
imagePullSecrets: [{name: a}]
---
apiVersion: v1
kind: Namespace
metadata: {name: full, labels: {kubernetes.io/metadata.name: a}}
spec: {finalizers: [example.com/a]}
status: {phase: Active}
---
apiVersion: v1
kind: Node
metadata: {name: full, labels: {node-role.kubernetes.io/worker: ""}}
spec:
  podCIDR: 10.0.0.0/24
  podCIDRs: [10.0.0.0/24, "fd00::/64"]
  providerID: a
  unschedulable: true
  taints: [{key: a, value: b, effect: NoSchedule}]
status:
  capacity: {cpu: 2, pods: 110}
  addresses: [{type: InternalIP, address: 10.0.0.1}]
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Service
metadata: {name: internal}
spec:
  selector: {app: a}
  ports: [{name: a, port: 80, targetPort: web, protocol: UDP, appProtocol: a}, {name: b, port: 81}]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 86400}}
  externalIPs: [192.0.2.1]
  internalTrafficPolicy: Local
  trafficDistribution: PreferClose
  ipFamilies: [IPv4]
  ipFamilyPolicy: PreferDualStack
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec:
  type: LoadBalancer
  ports: [{port: 80, nodePort: 30100}]
  allocateLoadBalancerNodePorts: false
  externalTrafficPolicy: Local
  healthCheckNodePort: 30200
  loadBalancerClass: example.com/a
  loadBalancerSourceRanges: [10.0.0.0/8]
status: {loadBalancer: {ingress: [{ip: 192.0.2.1, ipMode: Proxy}, {hostname: a.example.com}]}}
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec: {clusterIP: None, selector: {app: a}}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: example.com.}
---
apiVersion: v1
kind: Endpoints
metadata: {name: full}
subsets:
- addresses: [{ip: 10.0.0.1, hostname: a, nodeName: a}, {ip: "fd00::1"}]
  ports: [{name: a, port: 80, protocol: UDP, appProtocol: a}, {name: b, port: 81}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: full, labels: {a: b}}
addressType: IPv4
ports: [{name: a, port: 80, protocol: UDP, appProtocol: a}]
endpoints:
- {addresses: [10.0.0.1], hostname: a, nodeName: a, zone: a, conditions: {ready: true}, deprecatedTopology: {a: b}, hints: {forZones: [{name: a}], forNodes: [{name: a}]}}
---
apiVersion: v1
kind: Event
metadata: {name: full}
involvedObject: {kind: Pod, namespace: default, name: a, fieldPath: spec}
reason: Tested
message: " A message "
type: Normal
count: 2
source: {component: a, host: b}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: newer}
regarding: {kind: Pod, namespace: a, name: a}
related: {kind: Node, name: a}
eventTime: "2020-01-01T00:00:00.000000Z"
series: {count: 2, lastObservedTime: "2020-01-01T00:00:01.000000Z"}
reportingController: example.com/a
reportingInstance: a
action: Tested
reason: Tested
note: A note
type: Warning
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: full}
spec: {holderIdentity: a, leaseDurationSeconds: 1, leaseTransitions: 1, strategy: OldestEmulationVersion, preferredHolder: b}
---
apiVersion: v1
kind: LimitRange
metadata: {name: full}
spec:
  limits:
  - {type: Container, min: {cpu: 1}, max: {cpu: 4}, default: {cpu: 3}, defaultRequest: {cpu: 2}, maxLimitRequestRatio: {cpu: 2}}
  - {type: Pod, max: {memory: 1Gi}}
  - {type: PersistentVolumeClaim, min: {storage: 1Gi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: full}
spec:
  hard: {pods: 1, limits.cpu: 1, count/jobs.batch: 1}
  scopes: [Terminating]
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]}
status: {hard: {pods: 1, limits.cpu: 1}, used: {pods: 1}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: full}
spec:
  ingressClassName: a
  defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: a}}
  tls: [{hosts: ["*.example.com"], secretName: a}]
  rules:
  - host: "*.example.com"
    http:
      paths:
      - {path: /a, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}
      - {path: /b, pathType: ImplementationSpecific, backend: {service: {name: a, port: {name: web}}}}
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: a.example.com}]}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: full}
spec: {controller: example.com/a, parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: a}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: full}
spec:
  podSelector: {matchLabels: {app: a}}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 80, endPort: 90, protocol: UDP}], from: [{namespaceSelector: {matchLabels: {app: a}}}]}]
  egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.2}
spec: {parentRef: {group: example.com, resource: things, namespace: a, name: a}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: full}
spec: {cidrs: [198.51.100.0/24, "fd00::/112"]}
