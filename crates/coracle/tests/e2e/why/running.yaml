# Containers that start, and then do not stay up or get ready.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: crashes
  annotations: {expect: 'Crashes: Container "app" | exit code 3 | log: \u{1b}[31mlogin with [secret] failed'}
spec:
  selector: {matchLabels: {app: crashes}}
  template:
    metadata: {labels: {app: crashes}}
    spec:
      containers:
      - name: app
        image: 'hello:v1'
        command: [sh, -c, 'printf "\033[31mlogin with $PASSWORD failed\n"; exit 3']
        env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: exits
  annotations: {expect: 'Exits: exit code 0'}
spec:
  containers: [{name: app, image: 'hello:v1', command: ['true']}]
---
apiVersion: v1
kind: Pod
metadata:
  name: hungry
  annotations: {expect: 'OutOfMemory: 16Mi | 137'}
spec:
  containers:
  - name: app
    image: 'hello:v1'
    command: [sh, -c, 'sleep 1; exec tail /dev/zero']
    resources: {limits: {memory: 16Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: unready
  annotations: {expect: 'ReadinessProbe: HTTP GET /healthz on port 8080 | 404'}
spec:
  selector: {matchLabels: {app: unready}}
  template:
    metadata: {labels: {app: unready}}
    spec:
      containers:
      - name: app
        image: 'hello:v1'
        readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: unlive
  annotations: {expect: 'LivenessProbe: TCP to port 9090 | it declares 8080'}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: 'hello:v1'
    ports: [{containerPort: 8080}]
    livenessProbe: {tcpSocket: {port: 9090}, periodSeconds: 2, failureThreshold: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: unstarted
  annotations: {expect: 'StartupProbe: exec cat /tmp/started'}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: 'hello:v1'
    startupProbe: {exec: {command: [cat, /tmp/started]}, periodSeconds: 2, failureThreshold: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: patient
  annotations: {expect: 'Starting: Waiting: | begins 900s after'}
spec:
  containers:
  - name: app
    image: 'hello:v1'
    readinessProbe: {tcpSocket: {port: 8080}, initialDelaySeconds: 900}
---
apiVersion: v1
kind: Pod
metadata:
  name: bad-hook
  annotations: {expect: 'HookFailed: postStart'}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: 'hello:v1', lifecycle: {postStart: {exec: {command: ['false']}}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: held-back
  annotations: {expect: 'ReadinessGate: example.com/registered'}
spec:
  readinessGates: [{conditionType: example.com/registered}]
  containers: [{name: app, image: 'hello:v1'}]
---
# The test changes its image once it is ready.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollout
  annotations: {expect: 'ImageAbsent: hello:v2 | 1/1 ready, an earlier revision | rollout undo'}
spec:
  selector: {matchLabels: {app: rollout}}
  template:
    metadata: {labels: {app: rollout}}
    spec:
      containers: [{name: app, image: 'hello:v1', imagePullPolicy: Never}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fails
  annotations: {expect: 'Crashes: BackoffLimitExceeded | exit code 7 | log: bad input'}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1', command: [sh, -c, 'echo bad input; exit 7']}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: late
  annotations: {expect: 'DeadlineExceeded: activeDeadlineSeconds, 2s'}
spec:
  activeDeadlineSeconds: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1'}]
