resources: [../base]
namePrefix: loud-
labels: [{pairs: {tone: loud}}]
replicas: [{name: talker, count: 2}]
configMapGenerator: [{name: words, behavior: merge, literals: [WORD=HELLO]}]
