#!/usr/bin/env bash
# kustomize: an overlay is applied on the server's side, compared, and deleted.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

client build overlay | manifests >"$work/all.yaml"
k apply --server-side -f "$work/all.yaml"
k rollout status statefulset loud-talker --timeout 2m >/dev/null
k diff --server-side -f "$work/all.yaml"
sed 's/replicas: 2/replicas: 3/' "$work/all.yaml" | { k diff --server-side -f - || true; } | grep '^[-+] '
k get configmaps,statefulsets --selector tone=loud -o name
k delete -f "$work/all.yaml"
