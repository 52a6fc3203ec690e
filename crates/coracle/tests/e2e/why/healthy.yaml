# Nothing here may be blamed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      initContainers:
      - {name: prepare, image: 'hello:v1', command: ['true']}
      - {name: sidecar, image: 'hello:v1', command: [sleep, '600'], restartPolicy: Always}
      containers:
      - name: app
        image: 'hello:v1'
        ports: [{name: http, containerPort: 8080}]
        readinessProbe: {httpGet: {path: /, port: http}, periodSeconds: 2, timeoutSeconds: 30}
        envFrom: [{configMapRef: {name: absent, optional: true}}]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: healthy
  annotations: {expect: 'healthy'}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: v1
kind: Service
metadata:
  name: undeclared
  namespace: healthy
  annotations: {expect: 'healthy'}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 9090}]}
---
apiVersion: v1
kind: Service
metadata:
  name: alias
  namespace: healthy
  annotations: {expect: 'healthy'}
spec: {type: ExternalName, externalName: example.com}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: recovered
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  volumes: [{name: data, emptyDir: {}}]
  containers:
  - name: app
    image: 'hello:v1'
    command: [sh, -c, '[ -e /data/ran ] && exec serve; touch /data/ran; exit 1']
    volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: done
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1', command: ['true']}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: yearly
  namespace: healthy
  annotations: {expect: 'healthy'}
spec:
  schedule: '@yearly'
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: unused
  namespace: healthy
  annotations: {expect: 'healthy'}
spec: {storageClassName: late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: fine
  namespace: healthy
  annotations: {expect: 'healthy'}
status: {conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'False'}]}
