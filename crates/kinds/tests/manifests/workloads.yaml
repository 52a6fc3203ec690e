# Valid workloads that between them use nearly every field. The tests change each field in turn.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: full, labels: {a: b}, annotations: {a: b}}
spec:
  replicas: 2
  minReadySeconds: 5
  progressDeadlineSeconds: 6
  revisionHistoryLimit: 1
  paused: true
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
  selector: {matchExpressions: [{key: app, operator: In, values: [a]}]}
  template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Always, containers: [{name: main, image: "app:1"}]}}
status: {observedGeneration: 1, replicas: 2, updatedReplicas: 2, readyReplicas: 1, availableReplicas: 1, unavailableReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: full}
spec: {replicas: 2, minReadySeconds: 5, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
status: {replicas: 2, fullyLabeledReplicas: 2, readyReplicas: 1, availableReplicas: 1, terminatingReplicas: 1}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: full}
spec: {replicas: 2, minReadySeconds: 5, selector: {app: a}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}}
status: {replicas: 2, readyReplicas: 1}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: full}
spec:
  minReadySeconds: 5
  revisionHistoryLimit: 1
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1"}]}}
status: {desiredNumberScheduled: 2, numberReady: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: full}
spec:
  replicas: 2
  serviceName: a
  minReadySeconds: 5
  revisionHistoryLimit: 1
  ordinals: {start: 1}
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1, maxUnavailable: 1}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {containers: [{name: main, image: "app:1", volumeMounts: [{name: data, mountPath: /a}]}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
status: {replicas: 2, currentReplicas: 2, readyReplicas: 1, availableReplicas: 1, collisionCount: 1}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: full, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: a, uid: a, controller: true}]}
revision: 1
data: {a: b}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 4
  backoffLimitPerIndex: 1
  maxFailedIndexes: 5
  activeDeadlineSeconds: 60
  ttlSecondsAfterFinished: 60
  podReplacementPolicy: Failed
  successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 3}]}
  podFailurePolicy:
    rules:
    - {action: FailIndex, onExitCodes: {containerName: main, operator: In, values: [1, 2]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}
status:
  startTime: "2020-01-01T00:00:00Z"
  active: 1
  ready: 1
  succeeded: 1
  failed: 1
  completedIndexes: "1"
  failedIndexes: "2"
  uncountedTerminatedPods: {succeeded: [a]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: manual}
spec:
  suspend: true
  manualSelector: true
  managedBy: example.com/a
  backoffLimit: 1
  selector: {matchLabels: {app: a}}
  template: {metadata: {labels: {app: a}}, spec: {restartPolicy: OnFailure, nodeSelector: {a: b}, containers: [{name: main, image: "app:1"}]}}
status:
  startTime: "2020-01-01T00:00:00Z"
  completionTime: "2020-01-01T00:02:30Z"
  succeeded: 1
  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: full}
spec:
  schedule: "*/5 1-3,7 ? JAN mon-fri"
  timeZone: Europe/Oslo
  concurrencyPolicy: Forbid
  suspend: true
  startingDeadlineSeconds: 1
  failedJobsHistoryLimit: 2
  jobTemplate: {metadata: {labels: {a: b}}, spec: {completions: 2, manualSelector: false, template: {spec: {restartPolicy: Never, containers: [{name: main, image: "app:1"}]}}}}
status: {active: [{name: a}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: full}
spec:
  minReplicas: 2
  maxReplicas: 2
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
  - {type: External, external: {metric: {name: a}, target: {type: Value, value: 1}}}
  - {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: 1}}}
  - {type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: a}, target: {type: Value, value: 1}}}
  - {type: ContainerResource, containerResource: {name: memory, container: main, target: {type: AverageValue, averageValue: 1Gi}}}
  behavior: {scaleDown: {stabilizationWindowSeconds: 3600, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 1800}]}}
status:
  currentReplicas: 2
  desiredReplicas: 2
  currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 10}}}]
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: old}
spec: {minReplicas: 2, maxReplicas: 3, targetCPUUtilizationPercentage: 50, scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: a}}
status: {currentReplicas: 2, desiredReplicas: 2, currentCPUUtilizationPercentage: 10}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: full}
spec: {maxUnavailable: 10%, selector: {matchLabels: {app: a}}, unhealthyPodEvictionPolicy: AlwaysAllow}
status:
  disruptionsAllowed: 1
  conditions: [{type: DisruptionAllowed, status: "True", reason: SufficientPods, observedGeneration: 1, lastTransitionTime: "2020-01-01T00:00:00Z"}]
