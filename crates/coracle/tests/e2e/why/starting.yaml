# Containers that never start.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: no-registry
  annotations: {expect: 'PullFailed: localhost:1/web:v1 | cannot reach the registry'}
spec:
  selector: {matchLabels: {app: no-registry}}
  template:
    metadata: {labels: {app: no-registry}}
    spec:
      containers: [{name: app, image: 'localhost:1/web:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: never
  annotations: {expect: 'ImageAbsent: hello:v9 | Never'}
spec:
  containers: [{name: app, image: 'hello:v9', imagePullPolicy: Never}]
---
apiVersion: v1
kind: Pod
metadata:
  name: upper-case
  annotations: {expect: 'BadImageName: Hello:v1:v2'}
spec:
  containers: [{name: app, image: 'Hello:v1:v2'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: no-config
  annotations: {expect: 'MissingObject: ConfigMap | "app-confg" does not exist | Did you mean "app-config"?'}
spec:
  selector: {matchLabels: {app: no-config}}
  template:
    metadata: {labels: {app: no-config}}
    spec:
      containers: [{name: app, image: 'hello:v1', envFrom: [{configMapRef: {name: app-confg}}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: no-key
  annotations: {expect: 'MissingKey: PASSWORD | "pasword" | Secret "db" | Did you mean "password"?'}
spec:
  containers:
  - name: app
    image: 'hello:v1'
    env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: pasword}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: no-secret
  annotations: {expect: 'MissingObject: Volume "data" | Secret | "certificates" does not exist'}
spec:
  volumes: [{name: data, secret: {secretName: certificates}}]
  containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: no-item
  annotations: {expect: 'MissingKey: "log-level" | Did you mean "LOG_LEVEL"?'}
spec:
  volumes: [{name: data, projected: {sources: [{configMap: {name: app-config, items: [{key: log-level, path: a}]}}]}}]
  containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: root
  annotations: {expect: 'RunsAsRoot: runAsNonRoot | runAsUser'}
spec:
  containers: [{name: app, image: 'hello:v1', securityContext: {runAsNonRoot: true}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: no-program
  annotations: {expect: 'BadCommand: "/bin/server" | no such file'}
spec:
  containers: [{name: app, image: 'hello:v1', command: [/bin/server]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: bad-init
  annotations: {expect: 'Crashes: Init container "migrate" | exit code 4 | log: no such table'}
spec:
  initContainers: [{name: migrate, image: 'hello:v1', command: [sh, -c, 'echo no such table; exit 4']}]
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: slow-init
  annotations: {expect: 'Starting: Waiting: | init container "wait" | log: waiting for db'}
spec:
  initContainers: [{name: wait, image: 'hello:v1', command: [sh, -c, 'echo waiting for db; sleep 600']}]
  containers: [{name: app, image: 'hello:v1'}]
