# Valid pods that between them use nearly every field. The tests change each field in turn.
---
apiVersion: v1
kind: Pod
metadata: {name: process, labels: {app: a}, annotations: {controller.kubernetes.io/pod-deletion-cost: "5"}}
spec:
  restartPolicy: OnFailure
  activeDeadlineSeconds: 60
  terminationGracePeriodSeconds: 10
  serviceAccount: a
  hostname: a
  subdomain: a
  imagePullSecrets: [{name: a}]
  containers:
  - name: main
    image: app
    command: [run]
    imagePullPolicy: Never
    terminationMessagePolicy: FallbackToLogsOnError
    ports: [{name: web, containerPort: 80, hostPort: 8080, hostIP: 127.0.0.1, protocol: UDP}]
status:
  phase: Running
  qosClass: BestEffort
  observedGeneration: 1
  nominatedNodeName: a
  podIP: 10.0.0.1
  podIPs: [{ip: 10.0.0.1}, {ip: "fd00::1"}]
  hostIP: 10.0.0.2
  hostIPs: [{ip: 10.0.0.2}]
  conditions: [{type: Ready, status: "True", observedGeneration: 1}]
  containerStatuses: [{name: main, restartCount: 2, state: {terminated: {exitCode: 0, reason: Completed}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: environment}
spec:
  containers:
  - name: main
    image: app:1
    env:
    - {name: A, value: a}
    - {name: B, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['a']"}}}
    - {name: C, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}}
    - {name: D, valueFrom: {secretKeyRef: {name: a, key: a, optional: true}}}
    envFrom: [{prefix: A_, configMapRef: {name: a}}]
---
apiVersion: v1
kind: Pod
metadata: {name: probes}
spec:
  containers:
  - name: main
    image: app:1
    livenessProbe:
      httpGet: {path: /a, port: web, scheme: HTTPS, httpHeaders: [{name: A, value: a}]}
      initialDelaySeconds: 1
      successThreshold: 1
      terminationGracePeriodSeconds: 1
    readinessProbe: {grpc: {port: 80}, timeoutSeconds: 2, periodSeconds: 2, failureThreshold: 2}
    startupProbe: {tcpSocket: {port: 80}}
    lifecycle: {postStart: {exec: {command: [a]}}, preStop: {sleep: {seconds: 30}}}
---
apiVersion: v1
kind: Pod
metadata: {name: resources}
spec:
  overhead: {cpu: 10m}
  initContainers:
  - {name: first, image: "app:1", resources: {requests: {cpu: 1}}}
  - {name: sidecar, image: "app:1", restartPolicy: Always, startupProbe: {exec: {command: [a]}}, resources: {limits: {cpu: 1}}}
  containers:
  - name: main
    image: app:1
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
    resources:
      requests: {cpu: 500m, example.com/gpu: 1}
      limits: {cpu: 1, memory: 1Gi, hugepages-2Mi: 4Mi, example.com/gpu: 1}
status:
  phase: Pending
  initContainerStatuses: [{name: first, restartCount: 1, state: {waiting: {reason: CrashLoopBackOff}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: whole}
spec:
  resources: {requests: {memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}
  resourceClaims: [{name: a, resourceClaimName: a}]
  containers: [{name: main, image: "app:1", resources: {limits: {cpu: 1}, claims: [{name: a, request: a}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: security}
spec:
  os: {name: linux}
  hostUsers: false
  shareProcessNamespace: true
  securityContext:
    runAsUser: 1
    fsGroup: 1
    fsGroupChangePolicy: Always
    supplementalGroups: [1]
    supplementalGroupsPolicy: Strict
    seLinuxChangePolicy: Recursive
    sysctls: [{name: net.core.somaxconn, value: "1"}]
    seccompProfile: {type: Localhost, localhostProfile: a.json}
  containers:
  - name: main
    image: app:1
    securityContext:
      runAsGroup: 1
      privileged: false
      allowPrivilegeEscalation: false
      procMount: Unmasked
      capabilities: {add: [NET_ADMIN]}
      appArmorProfile: {type: Localhost, localhostProfile: a}
---
apiVersion: v1
kind: Pod
metadata: {name: windows}
spec:
  os: {name: windows}
  hostNetwork: true
  securityContext: {windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM', gmsaCredentialSpecName: a, gmsaCredentialSpec: a}}
  containers: [{name: main, image: "app:1", ports: [{containerPort: 80, hostPort: 80}], securityContext: {windowsOptions: {hostProcess: true}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: network}
spec:
  nodeName: a
  dnsPolicy: None
  dnsConfig: {nameservers: [10.0.0.1], searches: [_a.example.com.], options: [{name: ndots, value: "1"}]}
  hostAliases: [{ip: 10.0.0.1, hostnames: [a]}]
  readinessGates: [{conditionType: example.com/a}]
  priorityClassName: a
  preemptionPolicy: Never
  runtimeClassName: a
  containers: [{name: main, image: "app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: nodes}
spec:
  schedulingGates: [{name: example.com/a}]
  nodeSelector: {a: b}
  tolerations: [{key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 1}, {operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: a, operator: Gt, values: ["1"]}]
          matchFields: [{key: metadata.name, operator: In, values: [a]}]
      preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: a, operator: In, values: [a]}]}}]
  containers: [{name: main, image: "app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: neighbours, labels: {app: a, track: b}}
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, namespaces: [a], labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [track], mismatchLabelKeys: [other]}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector: {}, namespaceSelector: {matchExpressions: [{key: a, operator: Exists}]}}}
  topologySpreadConstraints:
  - {maxSkew: 1, minDomains: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [track]}
  containers: [{name: main, image: "app:1"}]
---
apiVersion: v1
kind: PodTemplate
metadata: {name: mounts}
template:
  metadata: {labels: {a: b}, annotations: {a: b}}
  spec:
    volumes:
    - {name: a, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
    - {name: b, persistentVolumeClaim: {claimName: a}}
    - {name: c, hostPath: {path: /a, type: Directory}}
    containers:
    - name: main
      image: app:1
      volumeMounts:
      - {name: a, mountPath: /a, subPath: a, readOnly: true, recursiveReadOnly: Enabled, mountPropagation: None}
      - {name: c, mountPath: /c, subPathExpr: $(A)}
      volumeDevices: [{name: b, devicePath: /dev/b}]
---
apiVersion: v1
kind: Pod
metadata: {name: files}
spec:
  serviceAccountName: a
  containers: [{name: main, image: "app:1"}]
  volumes:
  - {name: a, secret: {secretName: a, defaultMode: 511, items: [{key: a, path: a, mode: 256}]}}
  - {name: b, configMap: {name: a}}
  - {name: c, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.labels}}, {path: b, resourceFieldRef: {containerName: main, resource: limits.memory}}]}}
  - name: d
    projected:
      sources:
      - serviceAccountToken: {path: token, expirationSeconds: 600}
      - configMap: {name: a, items: [{key: a, path: other}]}
      - downwardAPI: {items: [{path: b, fieldRef: {fieldPath: metadata.name}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: drivers}
spec:
  containers: [{name: main, image: "app:1"}]
  volumes:
  - {name: a, csi: {driver: a.example.com, nodePublishSecretRef: {name: a}}}
  - {name: b, ephemeral: {volumeClaimTemplate: {metadata: {labels: {a: b}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
  - {name: c, nfs: {server: a, path: /a}}
  - {name: d, iscsi: {targetPortal: a, iqn: "iqn.2020-01.com.example:a", lun: 255, chapAuthSession: true, secretRef: {name: a}}}
  - {name: e, fc: {targetWWNs: [a], lun: 1}}
