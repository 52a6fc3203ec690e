#!/usr/bin/env bash
# The machine's side of the benchmarks that run a node.
#
#   host.sh install PART...         installs a node and these parts, and prints a PATH that has their programs
#   host.sh run CORACLE COMMAND...  runs a command as root on a throwaway host that no packet can leave
set -euo pipefail
cd "${BASH_SOURCE[0]%/*}/.."
source scripts/lib/install.sh
e2e=$PWD/crates/coracle/tests/e2e/host.sh

install() {
  local part
  install_node_programs
  install_busybox
  install_namespace_tools
  install_kubectl
  for part; do
    case $part in
      load) have wrk curl || install_packages wrk curl ;;
      valgrind) have valgrind curl || install_packages valgrind curl ;;
      etcd) install_etcd ;;
      upstream)
        have openssl || install_packages openssl
        use_conda kubelet kubernetes-server 1.34 || fail "upstream comes from conda-forge, which takes micromamba"
        install_etcd
        [[ $(etcd --version) != *'Version: 3.4.'* ]] ||
          say "This etcd is 3.4, with which upstream may not serve lists from its cache. Put a later one on PATH"
        ;;
    esac
  done
  echo "$PATH"
}

run() {
  # The host cannot ask for a password itself.
  as_root true
  # Not in /tmp, which is often memory.
  disk=$(mktemp --directory /var/tmp/coracle-bench-XXXXXX)
  mkdir "$disk"/{lib,log}
  coproc HOST { exec "$e2e" run "$1"; }
  input=${HOST[1]}
  trap end EXIT
  local pid
  read -r pid <&"${HOST[0]}" || fail "cannot make a host"
  "$e2e" enter "$pid" env "PATH=/run/bin:$PATH" TMPDIR=/var/lib xtask/host.sh furnish "$disk" "${@:2}" && return
  find "$disk/log" -maxdepth 1 -type f -exec tail --verbose --lines 5 {} + >&2
  exit 1
}

end() {
  exec {input}>&-
  wait
  as_root rm -rf --one-file-system "$disk"
}

furnish() {
  local setting copy
  [[ -e /run/neighbour ]] || fail "this is not a throwaway host"
  # The host's own are in memory, where fsync is free and writes are not counted.
  mount --bind "$1/lib" /var/lib
  mount --bind "$1/log" /var/log
  # A kubelet changes these, and they belong to the whole machine. It gets copies.
  for setting in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
    [[ -e $setting ]] || continue
    copy=/run/${setting##*/}
    cat "$setting" >"$copy"
    mount --bind "$copy" "$setting"
  done
  exec "${@:2}"
}

"$@"
