#!/usr/bin/env bash
# Helm 3 or 4: a chart with a definition and hooks is installed, upgraded, tested, rolled back and removed.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
export HELM_CACHE_HOME=$work HELM_CONFIG_HOME=$work HELM_DATA_HOME=$work

helm() { client --namespace "$namespace" "$@"; }
upgrade() { helm upgrade --install shop chart --wait --timeout 2m --set "image=$image" "$@"; }
state() {
  k get shelves
  k get deployment shop -o 'jsonpath={.spec.template.metadata.labels}{" "}{.status.updatedReplicas}{"\n"}'
  k get configmap extra --ignore-not-found -o 'jsonpath={.data}{"\n"}'
}

upgrade | grep -E '^(STATUS|REVISION)'
state
upgrade --set size=2,extra=false | grep -E '^(STATUS|REVISION)'
state
helm test shop --logs | grep -E '^Phase|is open'
upgrade --set size=10 2>&1 | grep -o 'spec.size in body should be less than or equal to 9' || true
upgrade --set migration=false 2>&1 | grep -o 'pre-upgrade hooks failed' || true
helm rollback shop 1 --wait --timeout 2m
state
helm history shop -o json | grep -o '"status":"[a-z-]*"'
helm uninstall shop --wait --timeout 2m
k get shelves,deployments,services,secrets -o name
k delete customresourcedefinition shelves.example.com
