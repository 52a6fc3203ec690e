# Valid objects that govern a cluster. The tests change each field in turn.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: full}
rules: [{apiGroups: [""], resources: [pods], resourceNames: [a], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: full}
rules: [{nonResourceURLs: [/a], verbs: [get]}]
aggregationRule: {clusterRoleSelectors: [{matchLabels: {app: a}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: full}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
subjects: [{kind: User, name: a, apiGroup: rbac.authorization.k8s.io}, {kind: Group, name: b}, {kind: ServiceAccount, name: c}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: full}
roleRef: {kind: ClusterRole, name: a}
subjects: [{kind: ServiceAccount, namespace: a, name: a}]
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: full}
spec:
  signerName: example.com/signer
  usages: [client auth]
  expirationSeconds: 600
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlITk1IUUNBUUF3RWpFUU1BNEdBMVVFQXd3SGMyOXRaVzl1WlRCWk1CTUdCeXFHU000OUFnRUdDQ3FHU000OQpBd0VIQTBJQUJPeXpSRnYxaDdMY0QvYXE2WjdwQW5QbG9JWHBaUUJ3QmdUSEllbUFyWWhzT1dyNGZ1dGM0Unk0CjBQcjlIMWtGN0hIK1dIT1FmdXArSXIxdzlMWXFMTmVnQURBS0JnZ3Foa2pPUFFRREFnTkpBREJHQWlFQXJ4YWwKU1lXYnU0WXZKenBMRWNjc0QrUFgzejlJVXNJTjlGYUw2aDFtS2FjQ0lRREpWUmdyTTRDOWQ2c0ZmaU11SnltagpXdExyTXMzeDBhNm52UnJMT0xRRzJRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
status: {conditions: [{type: Approved, status: "True", reason: Tested}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: full}
value: 1000000000
globalDefault: true
preemptionPolicy: Never
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: full}
handler: a
overhead: {podFixed: {cpu: 1}}
scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: full}
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  matchPolicy: Exact
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 30
  clientConfig: {service: {namespace: a, name: a, path: /a/b, port: 8443}}
  objectSelector: {matchLabels: {app: a}}
  rules: [{apiGroups: [example.com], apiVersions: ["*"], resources: ["things/*", "*"], operations: [CREATE], scope: Cluster}]
  matchConditions: [{name: a, expression: has(object.spec)}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: full}
webhooks: [{name: a.example.com, admissionReviewVersions: [v1beta1], sideEffects: NoneOnDryRun, clientConfig: {url: "https://example.com/a"}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: full}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: example.com/v1, kind: Settings}
  matchConstraints:
    resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [things], operations: ["*"], resourceNames: [a]}]
  variables: [{name: a, expression: object.spec}]
  validations: [{expression: "object.items.all(i, i != params.a)", message: a, messageExpression: "'a'", reason: Forbidden}]
  auditAnnotations: [{key: a, valueExpression: "'a'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: full}
spec:
  policyName: a
  validationActions: [Deny, Audit]
  paramRef: {name: a, namespace: a, parameterNotFoundAction: Allow}
  matchResources: {namespaceSelector: {matchLabels: {app: a}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: full}
spec:
  matchingPrecedence: 10000
  priorityLevelConfiguration: {name: a}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{kind: User, user: {name: a}}, {kind: ServiceAccount, serviceAccount: {namespace: a, name: "*"}}]
    resourceRules: [{verbs: [get], apiGroups: ["*"], resources: [a], namespaces: [a]}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/a/*]}]
status: {conditions: [{type: Example, status: "True"}]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: full}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    lendablePercent: 100
    borrowingLimitPercent: 1
    limitResponse: {type: Queue, queuing: {queues: 8, handSize: 8, queueLengthLimit: 1}}
