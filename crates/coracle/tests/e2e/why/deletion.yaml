# The test deletes those with the label `then: delete`, once they are in use.
apiVersion: v1
kind: ConfigMap
metadata:
  name: held
  annotations: {expect: 'Finalizer: "example.com/backup" | kubectl patch configmap/held -n default'}
  labels: {then: delete}
  finalizers: [example.com/backup]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: in-use
  annotations: {expect: 'InUse: kubernetes.io/pvc-protection | pod/user'}
  labels: {then: delete}
spec: {storageClassName: used, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: user
  annotations: {expect: 'healthy'}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: in-use}}]
  containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: v1
kind: Pod
metadata:
  name: held
  annotations: {expect: 'Finalizer: "example.com/audit"'}
  labels: {then: delete}
  finalizers: [example.com/audit]
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: leaving
  annotations: {expect: 'Finalizer: widget.example.com/held | "example.com/cleanup"'}
  labels: {then: delete}
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: held
  namespace: leaving
  finalizers: [example.com/cleanup]
---
apiVersion: example.com/v1
kind: Gadget
metadata:
  name: held
  finalizers: [example.com/unplug]
---
# The test deletes this one in the foreground.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lingering
  annotations: {expect: 'Finalizer: foregroundDeletion | deletion of pod/lingering- | "example.com/audit"'}
spec:
  selector: {matchLabels: {app: lingering}}
  template:
    metadata: {labels: {app: lingering}, finalizers: [example.com/audit]}
    spec:
      schedulingGates: [{name: example.com/never}]
      containers: [{name: app, image: 'hello:v1'}]
