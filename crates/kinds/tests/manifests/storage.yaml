# Valid objects for storage and devices. The tests change each field in turn.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: full}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
  selector: {matchLabels: {app: a}}
  storageClassName: a
  volumeAttributesClassName: a
  volumeMode: Block
  volumeName: a
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}
status: {phase: Bound, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, allocatedResourceStatuses: {storage: NodeResizePending}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: driver}
spec:
  accessModes: [ReadOnlyMany, ReadWriteOnce]
  capacity: {storage: 1Gi}
  persistentVolumeReclaimPolicy: Delete
  storageClassName: a
  volumeAttributesClassName: a
  volumeMode: Block
  claimRef: {namespace: a, name: a}
  csi: {driver: a.example.com, volumeHandle: a, controllerExpandSecretRef: {namespace: a, name: a}}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: local}
spec:
  accessModes: [ReadWriteOncePod]
  capacity: {storage: 1Gi}
  local: {path: /a}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: beta.kubernetes.io/os, operator: In, values: [a]}]}]}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: full, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: example.com/a
parameters: {a: b}
reclaimPolicy: Retain
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
allowedTopologies: [{matchLabelExpressions: [{key: a, values: [a]}]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: full}
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  nodeAllocatableUpdatePeriodSeconds: 10
  volumeLifecycleModes: [Ephemeral]
  tokenRequests: [{audience: a, expirationSeconds: 600}]
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: full}
spec: {drivers: [{name: a, nodeID: a, topologyKeys: [a], allocatable: {count: 1}}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: full}
storageClassName: a
nodeTopology: {matchLabels: {app: a}}
capacity: 1Gi
maximumVolumeSize: 1Gi
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: inline}
spec: {attacher: a, nodeName: a, source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: a, volumeHandle: a}}}}
status: {attached: true, attachError: {message: a, errorCode: 1}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: full}
driverName: a
parameters: {a: b}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: full}
spec:
  extendedResourceName: example.com/a
  selectors: [{cel: {expression: "device.driver == 'a'"}}]
  config: [{opaque: {driver: a, parameters: {a: b}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: full}
spec:
  devices:
    requests:
    - {name: a, exactly: {deviceClassName: a, allocationMode: ExactCount, count: 2, tolerations: [{key: a, operator: Equal, value: b, effect: NoSchedule}]}}
    - {name: b, firstAvailable: [{name: c, deviceClassName: a, allocationMode: All}]}
    constraints: [{requests: [b/c], matchAttribute: example.com/a}]
    config: [{requests: [a], opaque: {driver: a, parameters: {a: b}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: full}
spec: {metadata: {labels: {a: b}}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: full}
spec:
  driver: a
  nodeName: a
  pool: {name: a/b, generation: 1, resourceSliceCount: 1}
  devices: [{name: a, attributes: {example.com/a: {version: 1.0.0}}, capacity: {memory: {value: 1Gi}}, taints: [{key: a, effect: NoSchedule}]}]
