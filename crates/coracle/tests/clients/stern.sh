#!/usr/bin/env bash
# stern: the logs of a workload's pods, and of one that starts while it follows them.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

start_talkers
client --namespace "$namespace" --only-log-lines --no-follow statefulset/loud-talker | sort
exec {lines}< <(exec timeout 120 "$program" --namespace "$namespace" --only-log-lines --selector app=talker)
following=$!
k scale statefulset loud-talker --replicas 3
head -n 3 <&"$lines" | sort
kill "$following"
