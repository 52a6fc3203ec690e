# Claims that get no volume, and pods that get no claim.
apiVersion: v1
kind: Pod
metadata:
  name: no-claim
  annotations: {expect: 'MissingObject: PersistentVolumeClaim | "uploads" does not exist'}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: uploads}}]
  containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: no-class
  annotations: {expect: 'MissingObject: pod/no-class-0 | StorageClass | "clod" does not exist | Did you mean "cloud"?'}
spec:
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {storageClassName: clod, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  selector: {matchLabels: {app: no-class}}
  template:
    metadata: {labels: {app: no-class}}
    spec:
      containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: too-large
  annotations: {expect: 'NoVolume: 5Gi | persistentvolume/small | too small'}
spec: {storageClassName: by-hand, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: unprovisioned
  annotations: {expect: 'NoProvisioner: disks.example.com'}
spec: {storageClassName: cloud, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: no-volume
  annotations: {expect: 'MissingObject: PersistentVolume | "gone" does not exist'}
spec: {volumeName: gone, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: no-directory
  annotations: {expect: 'MountFailed: /no/such/directory'}
spec:
  volumes: [{name: data, hostPath: {path: /no/such/directory, type: Directory}}]
  containers: [{name: app, image: 'hello:v1', volumeMounts: [{name: data, mountPath: /data}]}]
