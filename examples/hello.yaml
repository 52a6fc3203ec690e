# Three web servers behind one virtual IP. The image needs no registry:
#
#   examples/make-image hello:v1 | sudo coracle image import -
#   kubectl apply -f examples/hello.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 3
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: hello
          image: hello:v1
          imagePullPolicy: Never
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 10m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsUser: 65534
            readOnlyRootFilesystem: true
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: http}
