#!/usr/bin/env bash
# A one-node SLURM on loopback, for tests. It needs Debian's slurmctld, slurmd, slurm-client and munge.
#
#   slurm/test_cluster.sh start FOLDER    then: export SLURM_CONF=FOLDER/slurm.conf
#   slurm/test_cluster.sh stop FOLDER
#
# Its four "A100s" are only counted: no device stands behind them.
set -euo pipefail
[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || { echo "usage: $0 start|stop FOLDER" >&2; exit 2; }
mkdir -p "$2"
folder=$(cd "$2" && pwd)
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

if [[ $1 == stop ]]; then
  timeout 10 scancel --user="$(id -un)" 2>/dev/null || true
  for _ in {1..20}; do [[ -n $(timeout 5 squeue --noheader 2>/dev/null) ]] && sleep 0.5; done
  for daemon in slurmd slurmctld munged; do
    pid=$(cat "$folder/$daemon.pid" 2>/dev/null) && kill "$pid" || continue
    # A daemon writes its state as it ends, so the folder is not free before then.
    for _ in {1..25}; do kill -0 "$pid" 2>/dev/null || break; sleep 0.2; done
  done
  exit 0
fi

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
mkdir -p "$folder"/{state,spool}
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$folder/munge.sock,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
MaxArraySize=${MAX_ARRAY_SIZE:-1001}
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:a100:4
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
: >"$folder/gres.conf"
for index in 0 1 2 3; do
  touch "$folder/gpu$index"
  echo "Name=gpu Type=a100 File=$folder/gpu$index" >>"$folder/gres.conf"
done
[[ -f $folder/munge.key ]] || mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.sock" --pid-file="$folder/munged.pid" \
  --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
slurmctld
slurmd -N localhost
for _ in {1..60}; do
  [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]] && exit 0
  sleep 0.5
done
echo "The node did not come up; see the logs in $folder." >&2
exit 1
