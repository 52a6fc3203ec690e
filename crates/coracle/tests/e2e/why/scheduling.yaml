# Pods that get no node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: huge
  annotations: {expect: 'TooLarge: requests 900 of cpu | the most that any node has is | and 19 more like it'}
spec:
  replicas: 20
  selector: {matchLabels: {app: huge}}
  template:
    metadata: {labels: {app: huge}}
    spec:
      containers: [{name: app, image: 'hello:v1', resources: {requests: {cpu: 900}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu
  annotations: {expect: 'TooLarge: requests 1 of example.com/gpu | has is 0'}
spec:
  containers: [{name: app, image: 'hello:v1', resources: {limits: {example.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: selective
  annotations: {expect: 'NodeSelector: kubernetes.io/os=linus | is linux'}
spec:
  nodeSelector: {kubernetes.io/os: linus}
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: selective
  annotations: {expect: 'NodeSelector: disk=ssd'}
spec:
  selector: {matchLabels: {app: selective}}
  template:
    metadata: {labels: {app: selective}}
    spec:
      nodeSelector: {disk: ssd}
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: affine
  annotations: {expect: 'NodeAffinity: zone In (north, south)'}
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [north, south]}]}]
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: intolerant
  annotations: {expect: 'Taint: far:NoSchedule'}
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [far]}]}]
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apart
  annotations: {expect: 'PodAntiAffinity: 1/2 ready | app=apart by kubernetes.io/hostname'}
spec:
  replicas: 2
  selector: {matchLabels: {app: apart}}
  template:
    metadata: {labels: {app: apart}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: apart}}}
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: lonely
  annotations: {expect: 'PodAffinity: app=cache'}
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: spread
  annotations: {expect: 'TopologySpread: by rack | lack that label'}
spec:
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: spread}}}
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: one-port
  annotations: {expect: 'HostPort: host port 8099 | default/one-port-'}
spec:
  replicas: 2
  selector: {matchLabels: {app: one-port}}
  template:
    metadata: {labels: {app: one-port}}
    spec:
      containers: [{name: app, image: 'hello:v1', ports: [{containerPort: 8080, hostPort: 8099}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: gated
  annotations: {expect: 'SchedulingGate: example.com/budget'}
spec:
  schedulingGates: [{name: example.com/budget}]
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: other-scheduler
  annotations: {expect: 'NoScheduler: "volcano"'}
spec:
  schedulerName: volcano
  containers: [{name: app, image: 'hello:v1'}]
