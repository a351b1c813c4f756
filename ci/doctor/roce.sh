#!/usr/bin/env bash
# The doctor passes a healthy RoCE pair, and names each fault as it is caused. Runs on guest "a" of
# ci/lab/roce-pair, as a user other than root, with SSH moved to a link of its own.
set -euo pipefail
out=/run/out
prefix=/mnt/share
flags=()

# shellcheck disable=SC2029 # Commands for b are written here.
on_b() { ssh b "$@"; }
both() { bash -ec "$1" && on_b "$1"; }

# expect STATUS PATTERN...
expect() {
  local wanted=$1 status=0 pattern
  shift
  setpriv --reuid ann --regid ann --clear-groups --reset-env \
    "$prefix/bin/rmpirun" --doctor --host a,b "${flags[@]}" >$out 2>&1 || status=$?
  echo "== [$SECONDS s] $*"
  cat $out
  [[ $status = "$wanted" ]] || { echo "FAILED: status $status" && exit 1; }
  for pattern; do grep -Eq "$pattern" $out || { echo "FAILED: no $pattern" && exit 1; }; done
}

ip addr add 198.51.100.1/24 dev eth1
ip link set eth1 up
on_b 'ip addr add 198.51.100.2/24 dev eth1; ip link set eth1 up'
both "sed -i s/192.0.2/198.51.100/ /etc/hosts; chmod a+rw /dev/infiniband/*
  useradd -m -s /bin/bash -p '*' ann; cp -r /root/.ssh /home/ann; chown -R ann /home/ann"

expect 0 '^ok +prefix +b +/mnt/share is shared' 'NFS over RDMA' '^ok +tcp .*MB/s' '^ok +verbs .*MB/s' \
  '^0 faults, 0 warnings'

# NFS runs over the link that is about to be broken. Leaving TCP out only saves time.
both "mkdir /opt/bin; cp /mnt/share/bin/{rmpirun,rmpi-bench} /opt/bin"
cd /
# A mounted NFS keeps the kernel from removing the device under it.
on_b umount /mnt/share
prefix=/opt
flags=(--mca btl openib)

on_b 'chmod a-r /home/ann/.ssh/authorized_keys'
expect 1 '^FAULT +ssh +b +it refuses your SSH key' 'cure: ssh-copy-id b'
on_b 'chmod a+r /home/ann/.ssh/authorized_keys; mv /opt/bin /opt/gone'
expect 1 '^FAULT +prefix +b +the prefix is missing'
on_b "mv /opt/gone /opt/bin; echo 'ulimit -l 64' >/home/ann/.bashrc"
expect 1 '^FAULT +memlock +b .*64 KiB' 'prefix +b +/opt is not shared'
on_b 'rm /home/ann/.bashrc; ip link set eth0 mtu 1500'
expect 1 '^FAULT +mtu +b +the MTU of eth0 is 1500, against 9000 on a' 'cure: sudo ip link set eth0 mtu 9000'
on_b "ip link set eth0 mtu 9000; nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }
  add rule ip lab in udp dport 4791 numgen inc mod 20 0 drop'"
expect 1 '^FAULT +loss .*packet loss on rxe0:1' 'PFC and ECN'
on_b 'nft delete table ip lab; ip link set eth0 down'
expect 1 '^FAULT +port +b +rxe0:1 has its link down' 'sudo ip link set eth0 up'
on_b 'ip link set eth0 up; rdma link delete rxe0'
expect 1 '^FAULT +device +b +it has no RDMA device, unlike a'
