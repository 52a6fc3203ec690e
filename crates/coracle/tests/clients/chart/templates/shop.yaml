apiVersion: example.com/v1
kind: Shelf
metadata: {name: front}
spec:
  size: {{ .Values.size }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop, size: "{{ .Values.size }}"}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: main, image: "{{ .Values.image }}", command: [sleep, "600"]}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 80}]}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: extra}
data:
  has-shelves: "{{ .Capabilities.APIVersions.Has "example.com/v1/Shelf" }}"
  namespace-phase: "{{ (lookup "v1" "Namespace" "" .Release.Namespace).status.phase }}"
{{- end }}
