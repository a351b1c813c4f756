#!/usr/bin/env bash
# The doctor on hosts that have only TCP. Runs on the first of four hosts of ci/lab/ssh-hosts.
# shellcheck source=ci/launch/setup.sh
source "$(dirname "$0")/../launch/setup.sh"

echo "a healthy cluster"
rmpirun --doctor --json -H 'h[1-3]' >healthy.json || fail "$(<healthy.json)"
[[ $(grep -c '"megabytes_per_second"' healthy.json) = 3 ]] || fail "not every pair ran: $(<healthy.json)"
prints '*0 faults*' rmpirun --doctor -H h2,h3

echo "faults of access"
fails 1 'FAULT +ssh +h9 +its name does not resolve' rmpirun --doctor -H h2,h9
fails 1 'FAULT +ssh +h2 +its host key is not known' \
  rmpirun --doctor --launch-agent-args -oUserKnownHostsFile=/dev/null -H h2
fails 1 'FAULT +prefix +h2 +the prefix is missing' rmpirun --doctor --prefix /absent -H h2

echo "a dead pair"
ip -n h2 route add prohibit 192.0.2.3
ip -n h3 route add prohibit 192.0.2.2
fails 1 'FAULT +tcp +h2 to h3 +this pair is dead' rmpirun --doctor -H h2,h3

echo "an MTU that differs"
# Unlike the lab's sshd, this agent gives each host its own /sys.
# shellcheck disable=SC2016 # The agent expands its own arguments.
echo 'host=$1; shift; exec ip netns exec "$host" sh -c "$*"' >agent
ip -n h4 link set eth0 mtu 1400
fails 1 'FAULT +mtu +h4 +the MTU of eth0 is 1400, against 1500 on h2' \
  rmpirun --doctor --mca btl self --launch-agent "sh $work/agent" -H h2,h4

echo "the maker's bnxt_re driver under the distribution's library"
# The real libibverbs and provider read these files, and stop before they open the device.
card=class/infiniband/bnxt_re0 verbs=class/infiniband_verbs/uverbs0
mkdir -p $card/{ports/1,device} $verbs/device dev/infiniband
echo '1: CA' >$card/node_type
echo '4: ACTIVE' >$card/ports/1/state
echo Ethernet >$card/ports/1/link_layer
echo pci:v000014E4d00001750sv000014E4sd00002100bc02sc00i00 | tee $card/device/modalias >$verbs/device/modalias
echo 6 >$verbs/../abi_version
echo 8 >$verbs/abi_version
echo bnxt_re0 >$verbs/ibdev
echo 1:3 >$verbs/dev
cp -a /dev/{null,urandom} dev
cp -a /dev/null dev/infiniband/uverbs0
fails 1 'FAULT +software +localhost +the bnxt_re library does not support the kernel ABI of 8 .supports 1 to 1.' \
  unshare --mount sh -ec 'mount --bind class /sys/class; mount --bind dev /dev; rmpirun --doctor -H localhost'
nothing_is_left "the doctor"
