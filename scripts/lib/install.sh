# shellcheck shell=bash
# Installs what Coracle needs on Debian or Ubuntu. Sourced by scripts/up and scripts/test.
#
# Each function looks for programs, not for packages, so it accepts a copy from anywhere and does nothing the second time.

PROGRAMS=${XDG_CACHE_HOME:-$HOME/.cache}/coracle
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '==> %s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2; exit 1; }

# have PROGRAM...
have() {
  local program
  for program; do command -v "$program" >/dev/null || return 1; done
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || fail "this needs root, and sudo is not installed: run it as root"
    sudo "$@"
  fi
}

update_package_lists() {
  have apt-get || fail "apt-get was not found: install $* with this system's package manager, and run this again"
  [[ -n ${package_lists_updated-} ]] || as_root apt-get update -qq
  package_lists_updated=yes
}

# install_packages PACKAGE...
install_packages() {
  (($# > 0)) || return 0
  say "Installing $*"
  update_package_lists "$@"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null ||
    fail "could not install $*"
}

# A distribution's Rust is too old, and a toolchain is the user's own choice, so this one only checks.
require_rust() {
  local needed found
  needed=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' "${BASH_SOURCE[0]%/*}/../../Cargo.toml")
  have cargo rustc || fail "Rust was not found: install $needed or later with rustup, and run this as the user who has it"
  found=$(rustc --version | cut -d' ' -f2)
  printf '%s\n' "$needed" "$found" | sort --version-sort --check=quiet ||
    fail "Rust $found is too old: Coracle needs $needed or later (rustup update)"
}

install_c_compiler() {
  have cc make && cc -E - <<<'#include <stdio.h>' >/dev/null 2>&1 && return
  install_packages gcc libc6-dev make
}

have_cni_plugins() {
  local directory
  for directory in /opt/cni/bin /usr/lib/cni /usr/libexec/cni; do
    have "$directory"/{bridge,host-local,loopback,portmap} && return
  done
  return 1
}

# containerd, runc, the CNI plugins, nftables, and the iptables that the plugin for host ports calls.
install_node_programs() {
  local missing=()
  have containerd containerd-shim-runc-v2 ctr || missing+=(containerd)
  have runc || missing+=(runc)
  have_cni_plugins || missing+=(containernetworking-plugins)
  have nft || missing+=(nftables)
  have iptables || missing+=(iptables)
  install_packages "${missing[@]}"
}

# An image holds no libraries, so its busybox must be static.
install_busybox() {
  have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1 && return
  install_packages busybox-static
}

# What the end-to-end tests make their hosts with.
install_namespace_tools() {
  local missing=()
  have ip || missing+=(iproute2)
  have unshare nsenter setpriv findmnt flock || missing+=(util-linux)
  have script || missing+=(bsdutils)
  install_packages "${missing[@]}"
}

# The clients and servers that the tests of the network talk to.
install_network_peers() {
  local missing=()
  have curl || missing+=(curl)
  have openssl || missing+=(openssl)
  have dnsmasq || missing+=(dnsmasq-base)
  have iptables || missing+=(iptables)
  install_packages "${missing[@]}"
}

# conda_program PROGRAM PACKAGE VERSION
# Prints the path of conda-forge's build. Fails where micromamba is not installed.
conda_program() {
  local prefix=$PROGRAMS/$1-$3
  if [[ ! -x $prefix/bin/$1 ]]; then
    have micromamba || return 1
    say "Installing $1 $3 from conda-forge into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$2=$3" >&2 || return 1
  fi
  echo "$prefix/bin/$1"
}

# The same, put first on PATH.
use_conda() {
  local program
  program=$(conda_program "$@") && PATH=${program%/*}:$PATH
}

# Prints the path of Debian 12's kubectl, which is 1.20. Fails on a distribution that has another.
old_kubectl() {
  local prefix=$PROGRAMS/kubectl-1.20
  if [[ ! -x $prefix/usr/bin/kubectl ]]; then
    update_package_lists kubectl
    mkdir -p "$prefix"
    (cd "$prefix" && apt-get download -qq 'kubernetes-client=1.20*' && dpkg --extract ./*.deb .) >&2 || return 1
  fi
  echo "$prefix/usr/bin/kubectl"
}

use_conda_kubectl() { use_conda kubectl kubernetes-client 1.34; }

install_etcd() {
  have etcd || use_conda etcd etcd 3.5 && return
  # Installed, the package would leave a service running.
  local prefix=$PROGRAMS/etcd-server
  PATH=$prefix/usr/bin:$PATH
  have etcd && return
  update_package_lists etcd
  mkdir -p "$prefix"
  (cd "$prefix" && apt-get download -qq etcd-server && dpkg --extract ./*.deb .)
}

install_cargo_deny() {
  PATH=$PATH:$PROGRAMS/cargo-deny/bin
  have cargo-deny || use_conda cargo-deny cargo-deny 0.19 ||
    cargo install --locked --debug --root "$PROGRAMS/cargo-deny" 'cargo-deny@^0.19'
}

# Any kubectl, if there is none.
install_kubectl() {
  have kubectl || use_conda_kubectl && return
  update_package_lists kubectl
  local package
  for package in kubectl kubernetes-client; do
    if apt-get install --simulate "$package" >/dev/null 2>&1; then
      install_packages "$package"
      return
    fi
  done
  # Ubuntu has it only as a snap.
  have snap || fail "this distribution has no package of kubectl: install kubectl or micromamba, and run this again"
  say "Installing kubectl as a snap"
  as_root snap install kubectl --classic --channel=1.34/stable
  PATH=$PATH:/snap/bin
}

# For tests: kubectl 1.34 wherever it can be had, because Debian's is old.
install_current_kubectl() {
  [[ $(kubectl version --client 2>/dev/null) == *v1.34.* ]] || use_conda_kubectl || install_kubectl
}
