# Pods that are never created.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greedy
  namespace: quota
  annotations: {expect: 'Quota: ResourceQuota "team" | requests.cpu=500m | requests.cpu=100m'}
spec:
  selector: {matchLabels: {app: greedy}}
  template:
    metadata: {labels: {app: greedy}}
    spec:
      containers: [{name: app, image: 'hello:v1', resources: {requests: {cpu: 500m}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: unstated
  namespace: quota
  annotations: {expect: 'Quota: must specify requests.cpu'}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: large
  namespace: limits
  annotations: {expect: 'LimitRange: limitrange/small | 64Mi | 128Mi'}
spec:
  selector: {matchLabels: {app: large}}
  template:
    metadata: {labels: {app: large}}
    spec:
      containers: [{name: app, image: 'hello:v1', resources: {limits: {memory: 128Mi}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: privileged
  namespace: restricted
  annotations: {expect: 'PodSecurity: restricted | runAsNonRoot'}
spec:
  selector: {matchLabels: {app: privileged}}
  template:
    metadata: {labels: {app: privileged}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guarded
  namespace: hooked
  annotations: {expect: 'WebhookDown: guard.example.com | "guard" does not exist'}
spec:
  selector: {matchLabels: {app: guarded}}
  template:
    metadata: {labels: {app: guarded}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: teamless
  namespace: governed
  annotations: {expect: 'PolicyDenied: validatingadmissionpolicy/teams | a pod needs a team'}
spec:
  selector: {matchLabels: {app: teamless}}
  template:
    metadata: {labels: {app: teamless}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: no-account
  annotations: {expect: 'MissingObject: ServiceAccount | "defualt" does not exist | Did you mean "default"?'}
spec:
  selector: {matchLabels: {app: no-account}}
  template:
    metadata: {labels: {app: no-account}}
    spec:
      serviceAccountName: defualt
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: no-priority
  annotations: {expect: 'MissingObject: PriorityClass | "urgent" does not exist'}
spec:
  selector: {matchLabels: {app: no-priority}}
  template:
    metadata: {labels: {app: no-priority}}
    spec:
      priorityClassName: urgent
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paused
  annotations: {expect: 'Paused: kubectl rollout resume deployment/paused -n default'}
spec:
  paused: true
  selector: {matchLabels: {app: paused}}
  template:
    metadata: {labels: {app: paused}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: suspended
  annotations: {expect: 'Suspended: The Job is suspended'}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: suspended
  annotations: {expect: 'Suspended: The CronJob is suspended'}
spec:
  schedule: '@yearly'
  suspend: true
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: will-fail
  annotations: {expect: 'MissingObject: "reports" does not exist'}
spec:
  schedule: '@yearly'
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: app, image: 'hello:v1', envFrom: [{secretRef: {name: reports}}]}]
