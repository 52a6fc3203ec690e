apiVersion: v2
name: shop
version: 0.1.0
kubeVersion: ">=1.34.0-0"
