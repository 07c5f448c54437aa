#!/bin/sh
# Runs a command with only loopback networking and no DNS. Its child processes are killed when it exits.
set -eu
exec unshare --map-root-user --net --uts --mount --pid --fork --kill-child --mount-proc sh -euc '
  ip link set lo up
  hostname localhost
  echo "hosts: files" > "${names=$(mktemp)}"
  mount --bind "$names" /etc/nsswitch.conf
  mount --bind /dev/null /etc/resolv.conf
  rm "$names"
  "$@"
' sealed "$@"
