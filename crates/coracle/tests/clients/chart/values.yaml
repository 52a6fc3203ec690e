image: ""
size: 1
extra: true
migration: "true"
