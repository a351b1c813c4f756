#!/usr/bin/env bash
# Launching through real sshd. Runs on the first of four hosts.
# shellcheck disable=SC2016 # Ranks expand their own variables.
source "$(dirname "$0")/setup.sh"

echo "four hosts: shared memory inside each, and TCP between them"
prints '0/8 h1,1/8 h1,2/8 h2,3/8 h2,4/8 h3,5/8 h3,6/8 h4,7/8 h4' \
  rmpirun -v -H 'h[1-4]:2' ./trial ring 2>verbose
grep -Eq '2\b.*3\b.*(shm|shared memory)' verbose || fail "no shared memory inside h2: $(<verbose)"
grep -Eiq '3\b.*4\b.*tcp' verbose || fail "no TCP from h2 to h3: $(<verbose)"
prints '0/2 h1,1/2 h2' rmpirun -H 192.0.2.1,192.0.2.2 ./trial ring
prints '0/2 h3,1/2 h2' rmpirun --mca plm_rsh_agent 'ssh -x' --mca plm_rsh_args -q -H h3,h2 ./trial ring

echo "an IPv6 literal, and a port"
ip addr add fd00::1/64 dev eth0 nodad
ip -n h2 addr add fd00::2/64 dev eth0 nodad
ip netns exec h2 /usr/sbin/sshd -f /dev/null -h /run/lab/key -p 2222 -o PidFile=none -o UsePAM=no \
  -o StrictModes=no -o AuthorizedKeysFile=/run/lab/key.pub
printf '[fd00::2]:1\r\nh2 port=2222 slots=1' >hosts
prints '*fd00::2 22,*192.0.2.2 2222' rmpirun --hostfile hosts sh -c 'echo $PMI_RANK $SSH_CONNECTION'

echo "every login shell, with noisy login files and a prefix full of punctuation"
odd="/run/it's \$odd & (rare)!"
ln -s "$prefix" "$odd"
cp /etc/passwd passwd
id=5000
for shell in bash dash tcsh fish; do
  home=/run/home/$shell
  mkdir -p $home/.config/fish
  for file in .bashrc .cshrc .config/fish/config.fish; do echo 'echo -n Welcome' >$home/$file; done
  id=$((id + 1))
  chown -R $id $home
  echo "$shell-user:*:$id:$id::$home:$(command -v $shell)" >>passwd
done
mount --bind passwd /etc/passwd
for shell in bash dash tcsh fish; do
  prints "$shell-user \$HOME 'a  b' !" rmpirun -H $shell-user@h2 sh -c 'echo "$USER $0"' "\$HOME 'a  b' !"
  prints "$shell-user" rmpirun --prefix "$odd" -H $shell-user@h2 whoami
done
rm -rf /tmp/fish.*

echo "standard input, exactly"
head -c 20000000 /dev/urandom >input
rmpirun -H h2,h3 cat <input >output
cmp input output

echo "ssh's own words, and never a prompt"
fails 1 'cannot start on h9.*Could not resolve hostname' rmpirun -H h2,h9 true
fails 1 'cannot start on h2.*Permission denied' rmpirun --launch-agent-args '-oPubkeyAuthentication=no' -H h2 true
fails 1 'Host key verification failed' rmpirun --launch-agent-args '-oUserKnownHostsFile=/dev/null' -H h2 true
ip netns exec h4 nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; policy drop; }'
fails 1 'still waiting for [^:]*h4.*cannot start on h4: no answer in 7 s' rmpirun --launch-timeout 7 -H h1,h4 true
nothing_is_left "launches that failed"

echo "Ctrl-C, a timeout and a killed launcher"
fails 110 'timeout' rmpirun --timeout 2 -H h1,h2,h3 ./phases small
nothing_is_left "a timeout"
for signal in INT KILL; do
  rmpirun -H h1,h2,h3 sh -c './phases small & wait' >ranks-$signal 2>/dev/null &
  within 60 has_ready_ranks ranks-$signal 3 || fail "the job did not start"
  kill -$signal $!
  wait $! 2>/dev/null && fail "SIG$signal gave status 0"
  nothing_is_left "SIG$signal"
done
# h4 still answers nobody, so this launcher dies while ssh is connecting.
rmpirun -H h2,h4 true &
sleep 1
kill -KILL $!
wait $! 2>/dev/null || true
nothing_is_left "SIGKILL during the launch"

echo "5% packet loss changes no byte"
ip netns exec h3 nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }
  add rule ip lab in numgen inc mod 20 0 drop'
prints '0/2 h2,1/2 h3' rmpirun --link-timeout 100 -H h2,h3 ./trial ring 5
