#!/usr/bin/env bash
# What job scripts run under: schedulers, a jump host, a CPU quota and Kubernetes. Runs on the first of three hosts.
# shellcheck disable=SC2016 # Ranks and stand-ins expand their own variables.
source "$(dirname "$0")/setup.sh"

export HOME=$work/home
mkdir "$HOME" tools
where='echo $PMI_RANK $(hostname)'

echo "PBS, LSF and SGE, whose tools are stand-ins that carry no stream"
# Each checks the synopsis in its tool's manual. A task gets the scheduler's variables for its host.
cat >tools/task <<'END'
#!/bin/bash
case ${0##*/} in
  pbs_tmrsh) ;;
  pbsdsh) [[ $1 = -h ]] && shift ;;
  blaunch) [[ $1 = -n ]] && shift && set -- "$1" sh -c "${*:2}" ;;
  qrsh) [[ ${*:1:3} = '-inherit -nostdin -V' ]] && shift 3 && set -- "$1" sh -c "${*:2}" ;;
esac || exit 2
exec nsenter --net="/run/netns/$1" unshare --uts env -i PATH="$PATH" TOOL="${0##*/}" CUDA_VISIBLE_DEVICES="gpu-of-$1" \
  sh -c 'hostname "$0" && exec "$@"' "$@" </dev/null >>/run/work/job-output 2>&1
END
chmod +x tools/task
printf 'h1\nh2\nh2\nh3\n' >nodes
printf 'h1 1 q@h1 UNDEFINED\nh2 2 q@h2 UNDEFINED\nh3 1 q@h3 UNDEFINED\n' >queues
in_job() {
  local tool=$1 variables=(PBS_ENVIRONMENT=PBS_BATCH PBS_JOBID=7 PBS_NODEFILE=nodes)
  [[ $tool != blaunch ]] || variables=(LSB_JOBID=7 LSB_MCPU_HOSTS='h1 1 h2 2 h3 1')
  [[ $tool != qrsh ]] || variables=(JOB_ID=7 PE_HOSTFILE=queues)
  mkdir -p "tools/for-$tool" && ln -sf ../task "tools/for-$tool/$tool"
  env PATH="$work/tools/for-$tool:$PATH" CUDA_VISIBLE_DEVICES=gpu-of-h1 "${variables[@]}" "${@:2}"
}
for tool in pbs_tmrsh pbsdsh blaunch qrsh; do
  prints "0 h1 gpu-of-h1,1 h2 $tool gpu-of-h2,2 h2 $tool gpu-of-h2,3 h3 $tool gpu-of-h3" \
    in_job $tool rmpirun sh -c "$where"' $TOOL $CUDA_VISIBLE_DEVICES'
done
prints '0/4 h1,1/4 h2,2/4 h2,3/4 h3' in_job pbs_tmrsh rmpirun ./trial ring
prints '0 h2' in_job blaunch rmpirun -launcher ssh -H h2 sh -c "$where"' $TOOL'
head -c 3000000 /dev/urandom >input
in_job pbs_tmrsh rmpirun -H h3 cat <input >output
cmp input output
fails 3 'rank 0 on h3 exited with status 3' in_job qrsh rmpirun -H h3 sh -c 'exit 3'
fails 1 'cannot start on h2.*ended before a daemon called back' in_job qrsh rmpirun --prefix /absent -H h2 true
in_job pbs_tmrsh sh -c 'echo $$ >launcher; exec rmpirun ./phases small' >ranks 2>/dev/null &
within 100 has_ready_ranks ranks 4 || fail "the job did not start"
kill -KILL "$(<launcher)"
wait $! 2>/dev/null || true
nothing_is_left "SIGKILL under PBS"
[[ -z $(ls "$HOME/.rmpi") ]] || fail "tickets remain: $(ls "$HOME/.rmpi")"

echo "40 hosts behind a jump host with sshd's default MaxStartups"
# Its logins are slow, so that they overlap however busy this machine is.
ip netns exec h2 /usr/sbin/sshd -f /dev/null -h /run/lab/key -p 2200 -E $work/jump.log -o PidFile=none -o UsePAM=no \
  -o AuthorizedKeysFile=none -o AuthorizedKeysCommandUser=root \
  -o AuthorizedKeysCommand='/bin/sh -c "sleep 0.5; cat /run/lab/key.pub"'
printf 'Host inner*\nHostName h3\nProxyJump h2:2200\n' >>/run/lab/ssh_config
[[ $(rmpirun --launch-timeout 150 -H 'inner[1-40]' hostname | grep -c h3) = 40 ]] || fail "some hosts did not start"
grep -q MaxStartups jump.log || fail "the jump host turned nobody away: $(<jump.log)"

echo "the variables and hostfiles of Kubernetes' mpi-operator"
printf 'h2 slots=2\nh3 slots=2\n' >open && printf 'h2:2\nh3:2\n' >hydra
operator() { prints '0 h2,1 h2,2 h3,3 h3' env "$@" mpirun --allow-run-as-root -n 4 sh -c "$where" 2>said; }
attempts='-o ConnectionAttempts=10'
operator OMPI_MCA_orte_default_hostfile=open OMPI_MCA_orte_keep_fqdn_hostnames=true OMPI_MCA_orte_set_default_slots=2 \
  OMPI_MCA_plm_rsh_args="$attempts"
[[ ! -s said ]] || fail "they gave a notice: $(<said)"
operator HYDRA_HOST_FILE=hydra HYDRA_LAUNCH_EXTRA_ARGS="$attempts"
operator I_MPI_HYDRA_HOST_FILE=hydra I_MPI_PERHOST=2 I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS="$attempts"

echo "lines for UCX and OFI"
prints '0/2 h1,1/2 h2' mpirun -q -H h1,h2 --mca pml ucx --mca btl ^vader,tcp,openib,uct ./trial ring
prints '0/2 h1,1/2 h2' mpirun -q -H h1,h2 -mca mtl ofi -mca btl self,vader ./trial ring

if (($(nproc) < 2)); then
  echo "skipped: a quota of one CPU, since there is only one"
  exit
fi
echo "a quota of one CPU, in stand-ins for the files of both versions of cgroups"
allowed='grep Cpus_allowed_list /proc/self/status'
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ _ group; do
  mkdir -p "/sys/fs/cgroup$group" "/sys/fs/cgroup/cpu$group"
  echo '100000 100000' | tee "/sys/fs/cgroup$group"/{cpu.max,cgroup.controllers} >/dev/null
  echo 100000 | tee "/sys/fs/cgroup/cpu$group"/cpu.cfs_{quota,period}_us >/dev/null
done </proc/self/cgroup
prints 0 rmpirun printenv PMI_RANK
prints "$($allowed),$($allowed)" rmpirun -n 2 sh -c "$allowed" 2>said
grep -q "2 ranks share 1 core, by the control group's quota" said || fail "no notice of the quota: $(<said)"
[[ $(rmpirun -q -n 2 --bind-to hwthread sh -c "$allowed" | sort -u | wc -l) = 2 ]] || fail "--bind-to did not bind"
