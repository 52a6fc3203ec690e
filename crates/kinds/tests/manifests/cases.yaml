# Manifests, valid and not, that no single change to the others reaches. Each is named for its point.
---
apiVersion: v1
kind: Pod
metadata: {name: pull-policies}
spec:
  containers:
  - {name: a, image: "localhost:5000/app"}
  - {name: b, image: "app:latest"}
  - {name: c, image: "app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
  - {name: d, image: "Not/An/Image"}
  - {name: e, image: "example.com:5000/a/b:1"}
---
apiVersion: v1
kind: Pod
metadata: {name: guaranteed-on-the-host-network}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: -5
  containers: [{name: a, image: a, ports: [{containerPort: 80}], resources: {limits: {cpu: 0.5, memory: 1.5Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: quantities}
spec: {containers: [{name: a, image: a, resources: {limits: {a.com/a: "+1", a.com/b: 1E3, a.com/c: "12e4", cpu: "1.500", memory: 1.1Ki}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: disabled-features}
spec:
  hostnameOverride: a
  volumes:
  - {name: a, image: {reference: a}}
  - {name: b, projected: {sources: [{clusterTrustBundle: {name: a, path: a}}]}}
  containers:
  - name: a
    image: a
    volumeMounts: [{name: a, mountPath: /a}]
    lifecycle: {stopSignal: SIGTERM}
    restartPolicyRules: [{action: Restart}]
---
apiVersion: v1
kind: Pod
metadata: {name: annotated-profiles, annotations: {container.apparmor.security.beta.kubernetes.io/main: localhost/a, seccomp.security.alpha.kubernetes.io/pod: runtime/default}}
spec: {containers: [{name: main, image: "app:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-annotations, annotations: {container.apparmor.security.beta.kubernetes.io/x: a, seccomp.security.alpha.kubernetes.io/pod: a, kubernetes.io/config.mirror: a}}
spec: {containers: [{name: main, image: "app:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: clashes}
spec:
  nodeName: a
  schedulingGates: [{name: a}]
  hostPID: true
  hostIPC: true
  hostUsers: false
  shareProcessNamespace: true
  securityContext: {sysctls: [{name: kernel.shmmax, value: "1"}]}
  initContainers: [{name: main, image: " a", lifecycle: {preStop: {exec: {command: [a]}}}}]
  ephemeralContainers: [{name: debug, image: a, targetContainerName: absent, ports: [{containerPort: 1}]}]
  containers:
  - name: main
    image: a
    restartPolicy: Always
    env: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: status.phase}}}]
    readinessProbe: {exec: {command: [a]}, tcpSocket: {port: 1}, terminationGracePeriodSeconds: 1}
    resources: {limits: {hugepages-2Mi: 3Mi, storage: 1}}
    volumeMounts: [{name: a, mountPath: /a, subPath: a, subPathExpr: a, mountPropagation: Bidirectional}]
  volumes: [{name: a, emptyDir: {}, hostPath: {path: /a}, cephfs: {monitors: [a]}, downwardAPI: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: linux-fields-on-windows}
spec:
  os: {name: windows}
  hostPID: true
  securityContext: {runAsUser: 1, fsGroup: 1}
  containers: [{name: a, image: a, securityContext: {privileged: true, seLinuxOptions: {}}}]
---
apiVersion: v1
kind: PodTemplate
metadata: {name: empty-volumes-of-old}
template:
  spec:
    containers: [{name: main, image: "app:1"}]
    volumes:
    - {name: a, awsElasticBlockStore: {partition: 256}}
    - {name: b, azureDisk: {cachingMode: a, kind: a}}
    - {name: c, azureFile: {}}
    - {name: d, cephfs: {}}
    - {name: e, cinder: {secretRef: {}}}
    - {name: f, flexVolume: {options: {kubernetes.io/a: b}}}
    - {name: g, flocker: {}}
    - {name: h, gcePersistentDisk: {partition: -1}}
    - {name: i, gitRepo: {directory: /a}}
    - {name: j, glusterfs: {}}
    - {name: k, photonPersistentDisk: {}}
    - {name: l, portworxVolume: {}}
    - {name: m, quobyte: {}}
    - {name: nn, rbd: {}}
    - {name: o, scaleIO: {}}
    - {name: p, storageos: {volumeNamespace: A}}
    - {name: q, vsphereVolume: {}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: defaulted-volumes-of-old}
template:
  spec:
    containers: [{name: main, image: "app:1"}]
    volumes:
    - {name: a, azureDisk: {diskName: a, diskURI: "https://example.com/a"}}
    - {name: b, rbd: {monitors: [a], image: a}}
    - {name: c, scaleIO: {gateway: a, system: a, volumeName: a}}
    - {name: d}
---
apiVersion: v1
kind: Pod
metadata: {name: deprecated-label}
spec: {nodeSelector: {beta.kubernetes.io/os: linux}, containers: [{name: main, image: "app:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: row-initializing}
spec: {initContainers: [{name: a, image: a}, {name: b, image: a}], containers: [{name: main, image: "app:1"}]}
status: {phase: Pending, initContainerStatuses: [{name: a, state: {terminated: {exitCode: 0}}}, {name: b, state: {running: {}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: row-with-sidecar}
spec: {initContainers: [{name: a, image: a, restartPolicy: Always}], containers: [{name: main, image: "app:1"}], readinessGates: [{conditionType: a}]}
status:
  phase: Running
  initContainerStatuses: [{name: a, started: true, ready: true, restartCount: 1, state: {running: {}}}]
  containerStatuses: [{name: main, ready: true, restartCount: 2, state: {running: {}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: row-half-done}
spec: {containers: [{name: a, image: a}, {name: main, image: "app:1"}]}
status: {phase: Running, containerStatuses: [{name: a, state: {terminated: {reason: Completed}}}, {name: main, ready: true, state: {running: {}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: row-half-failed}
spec: {containers: [{name: a, image: a}, {name: main, image: "app:1"}]}
status: {phase: Failed, containerStatuses: [{name: a, state: {terminated: {reason: Completed}}}, {name: main, state: {terminated: {exitCode: 137, signal: 9}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: row-evicted}
spec: {containers: [{name: main, image: "app:1"}]}
status: {phase: Failed, reason: Evicted}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: recreate.with.rolling}
spec: {strategy: {type: Recreate, rollingUpdate: {}}, selector: {matchLabels: {app: a}}, template: {spec: {activeDeadlineSeconds: 1, containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dotted.name}
spec: {strategy: {type: Recreate}, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: on-delete}
spec: {updateStrategy: {type: OnDelete, rollingUpdate: {}}, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: selector-without-manual}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a, job-name: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: own-labels, labels: {a: b}}
spec: {parallelism: 3, template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: zone-in-schedule}
spec: {schedule: "TZ=UTC * * * * *", timeZone: europe/oslo, jobTemplate: {spec: {selector: {matchLabels: {app: a}}, template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: day-seven}
spec: {schedule: "* * * * 7", timeZone: Local, jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: every}
spec: {schedule: "@every 1h30m", timeZone: UTC, jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata:
  name: annotated
  annotations:
    autoscaling.alpha.kubernetes.io/behavior: '{"ScaleUp":{"SelectPolicy":"Min","Policies":[{"Type":"Pods","Value":1,"PeriodSeconds":1}]}}'
    autoscaling.alpha.kubernetes.io/metrics: >-
      [{"type":"Object","object":{"target":{"kind":"Service","name":"a"},"metricName":"a","targetValue":"1k"}},
      {"type":"Resource","resource":{"name":"memory","targetAverageValue":"1Gi"}},
      {"type":"External","external":{"metricName":"a","targetAverageValue":"2"}}]
spec: {maxReplicas: 2, targetCPUUtilizationPercentage: 50, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
---
apiVersion: v1
kind: Service
metadata: {name: node-port}
spec: {type: NodePort, externalName: a, ports: [{port: 80, nodePort: 30300}]}
---
apiVersion: v1
kind: Service
metadata: {name: headless-without-selector}
spec: {clusterIP: None}
---
apiVersion: v1
kind: Service
metadata: {name: headless-node-port}
spec: {type: NodePort, clusterIP: None, ports: [{port: 80, nodePort: 30301}]}
---
apiVersion: v1
kind: Service
metadata: {name: dual-stack}
spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: sixth}
spec: {ipFamilies: [IPv6], ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: list-without-address}
spec: {clusterIPs: [10.96.1.1], ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: alias-with-address}
spec: {type: ExternalName, externalName: a, clusterIP: 10.96.1.1, ipFamilyPolicy: SingleStack, externalIPs: [127.0.0.1]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: special-addresses}
subsets: [{addresses: [{ip: 127.0.0.1}, {ip: 169.254.0.1}, {ip: 0.0.0.0}, {ip: 224.0.0.1}, {ip: "fe80::1"}, {ip: 010.0.0.1}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: other-family}
addressType: IPv6
endpoints: [{addresses: [10.0.0.1, "::1"]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: names}
addressType: FQDN
endpoints: [{addresses: [a.example.com, b.example.com., c.example.com, d.example.com]}]
ports: [{}]
---
apiVersion: v1
kind: Secret
metadata: {name: certificate-without-key}
type: kubernetes.io/tls
stringData: {tls.crt: a}
---
apiVersion: v1
kind: Secret
metadata: {name: token-without-account}
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: Secret
metadata: {name: ssh-without-key}
type: kubernetes.io/ssh-auth
---
apiVersion: v1
kind: ConfigMap
metadata: {name: clashing-metadata, finalizers: [orphan, foregroundDeletion], ownerReferences: [{apiVersion: v1, kind: Event, name: a, uid: a}]}
data: {a: a, ..a: a}
binaryData: {a: YQ==}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: conflicting-scopes}
spec: {hard: {cpu: 1}, scopes: [BestEffort, NotBestEffort]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: mixed-modes-and-sources}
spec:
  accessModes: [ReadWriteOncePod, ReadOnlyMany]
  resources: {requests: {storage: 1}}
  dataSource: {kind: PersistentVolumeClaim, name: a}
  dataSourceRef: {kind: Other, name: a}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: recycled-root}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1, cpu: 1}, persistentVolumeReclaimPolicy: Recycle, hostPath: {path: /}, nfs: {server: a, path: /a}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: two-classes, annotations: {kubernetes.io/ingress.class: b}}
spec: {ingressClassName: a, rules: [{host: 10.0.0.1, http: {paths: [{path: /a//b, pathType: Exact, backend: {service: {name: a, port: {name: a, number: 1}}}}]}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: many-hosts}
spec: {rules: [{host: a}, {}, {host: b}, {host: c}, {host: d}]}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: one-family-twice}
spec: {cidrs: [10.0.0.1/24, 10.1.0.0/24]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: both-bounds}
spec: {minAvailable: 1, maxUnavailable: 1}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: system-mine}
value: 1
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: deny-and-warn}
spec: {policyName: a, validationActions: [Deny, Warn], paramRef: {selector: {matchLabels: {app: a}}, parameterNotFoundAction: Deny}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: plain-http}
webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: Some, clientConfig: {url: "http://user@example.com/?a"}}]
---
apiVersion: v1
kind: Service
metadata: {name: sixth-address}
spec: {clusterIP: "fd00::1", ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: Bad-Name-And-Address}
spec: {clusterIP: nowhere}
---
apiVersion: batch/v1
kind: Job
metadata: {name: same-labels, labels: {app: a}}
spec: {template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: main, image: a}]}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: flexible}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1}, hostPath: {path: /a}, flexVolume: {driver: a}}
