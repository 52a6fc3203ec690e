resources: [talker.yaml]
configMapGenerator: [{name: words, literals: [WORD=hello]}]
