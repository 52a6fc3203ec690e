apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /var/lib/upstream/ca.crt}}
clusterDomain: cluster.local
clusterDNS: [10.96.0.10]
volumePluginDir: /var/lib/upstream/flex
# The rest lets it run on any machine: one that is itself a container, has swap, or has a full disk.
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
failSwapOn: false
evictionHard: {memory.available: 100Mi, nodefs.available: 1Gi, imagefs.available: 1Gi}
imageGCHighThresholdPercent: 100
