#!/usr/bin/env bash
# Any kubectl, such as Debian's 1.20, which reads OpenAPI v2 and legacy discovery, and streams over SPDY.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
own() { client --namespace "$namespace" --cache-dir "$work" "$@"; }

kubectl kustomize overlay | manifests >"$work/all.yaml"
own apply -f "$work/all.yaml"
own rollout status statefulset loud-talker --timeout 2m >/dev/null
own apply -f "$work/all.yaml"
own get pods --no-headers | awk '{ print $1, $2, $3 }'
own describe statefulset loud-talker | grep -E '^(Replicas|Pods Status)'
own exec loud-talker-0 -- sh -c 'env | grep WORD= | cut -d= -f2; exit 3' 2>&1 || true
echo piped | own exec --stdin loud-talker-0 -- cat
own logs loud-talker-0
own scale statefulset loud-talker --replicas 1
own label pod loud-talker-0 seen=yes
own auth can-i create pods --as nobody || true

own apply -f chart/crds
own wait --for condition=Established customresourcedefinition/shelves.example.com
shelf() { printf 'apiVersion: example.com/v1\nkind: Shelf\nmetadata: {name: a}\nspec: {%s}\n' "$1"; }
until own explain shelves.spec.size 2>/dev/null | grep boards; do sleep 0.2; done
shelf 'size: 3' | own apply -f -
shelf 'width: 3' | own apply -f - 2>&1 | grep -o 'unknown field "[a-z.]*"' || true
own get shelves
own delete -f chart/crds
