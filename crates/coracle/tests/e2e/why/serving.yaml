# Services, Ingresses and autoscalers in front of a pod that is well, or of one that is not.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations: {expect: 'healthy'}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: app, image: 'hello:v1', ports: [{name: http, containerPort: 8080}]}]
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations: {expect: 'healthy'}
spec: {selector: {app: shop}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: v1
kind: Service
metadata:
  name: typo
  annotations: {expect: 'NoPodsSelected: app=shpo | nearest pods have app=shop'}
spec: {selector: {app: shpo}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata:
  name: no-port
  annotations: {expect: 'NoSuchPort: "htttp" | Did you mean "http"?'}
spec: {selector: {app: shop}, ports: [{port: 80, targetPort: htttp}]}
---
apiVersion: v1
kind: Service
metadata:
  name: unready
  annotations: {expect: 'ReadinessProbe: 0/1 pods ready | /healthz'}
spec: {selector: {app: unready}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: asleep
  annotations: {expect: 'healthy'}
spec:
  replicas: 0
  selector: {matchLabels: {app: asleep}}
  template:
    metadata: {labels: {app: asleep}}
    spec:
      containers: [{name: app, image: 'hello:v1'}]
---
apiVersion: v1
kind: Service
metadata:
  name: asleep
  annotations: {expect: 'ScaledToZero: deployment/asleep'}
spec: {selector: {app: asleep}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata:
  name: no-account
  annotations: {expect: 'MissingObject: deployment/no-account | "defualt"'}
spec: {selector: {app: no-account}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata:
  name: by-hand
  annotations: {expect: 'NoEndpoints: no selector'}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: edge}
spec: {controller: example.com/edge}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: no-class
  annotations: {expect: 'MissingObject: IngressClass | "nginx" does not exist'}
spec:
  ingressClassName: nginx
  rules:
  - host: no-class.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: no-service
  annotations: {expect: 'MissingObject: Service | "shops" does not exist | Did you mean "shop"?'}
spec:
  ingressClassName: edge
  rules:
  - host: no-service.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shops, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: no-port
  annotations: {expect: 'NoSuchPort: port 8080 | has only 80'}
spec:
  ingressClassName: edge
  rules:
  - host: no-port.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 8080}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: no-certificate
  annotations: {expect: 'MissingObject: Secret | "shop-tls" does not exist'}
spec:
  ingressClassName: edge
  tls: [{secretName: shop-tls}]
  rules:
  - host: no-certificate.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: no-backend
  annotations: {expect: 'PullFailed: service/no-registry | localhost:1/web:v1'}
spec:
  ingressClassName: edge
  rules:
  - host: no-backend.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: no-registry, port: {number: 80}}}}]}
---
apiVersion: v1
kind: Service
metadata: {name: no-registry}
spec: {selector: {app: no-registry}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: no-target
  annotations: {expect: 'MissingObject: Deployment | "shp" does not exist'}
spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shp}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: no-request
  annotations: {expect: 'NoRequest: container "app" has no cpu request'}
spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}}
