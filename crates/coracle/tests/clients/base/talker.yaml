apiVersion: apps/v1
kind: StatefulSet
metadata: {name: talker}
spec:
  selector: {matchLabels: {app: talker}}
  template:
    metadata: {labels: {app: talker}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: shell
          command: [sh, -c, 'echo "$WORD from $HOSTNAME"; exec sleep 600']
          envFrom: [{configMapRef: {name: words}}]
