# Each key is the name of a flag: see coracle-up(1) and coracle-join(1). After a change, restart Coracle.

# For coracle.service:
#tls-san: [cluster.example]
#disable: [ingress]

# For coracle-node.service:
#join: https://192.0.2.1:6443
#token-file: /etc/coracle/token

# For either:
#registry-mirror:
#  docker.io: https://mirror.example
