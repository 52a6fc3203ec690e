# shellcheck shell=bash
# Each script here does a user's ordinary work with one client, and prints what would be the same on any cluster.
#
#   KUBECONFIG=FILE SCRIPT PROGRAM IMAGE
#
# IMAGE must hold busybox. The transcripts in generated/ are what the scripts printed on upstream 1.34.3.
set -euo pipefail
cd "$(dirname "$0")"
program=$1 image=$2 namespace=$(basename "$0" .sh)
k() { kubectl --namespace "$namespace" "$@"; }
k create namespace "$namespace" >/dev/null
k wait --for create serviceaccount/default >/dev/null
work=$(mktemp -d)
trap 'rm -rf "$work"; k delete namespace "$namespace" >/dev/null' EXIT

client() { command "$program" "$@"; }
# Fills in the image.
manifests() { sed "s|image: shell|image: $image|"; }

# Two pods that have each logged one line.
start_talkers() {
  kubectl kustomize overlay | manifests | k apply -f - >/dev/null
  k rollout status statefulset loud-talker --timeout 2m >/dev/null
  until k logs loud-talker-1 | grep -q from; do sleep 0.1; done
}
