# shellcheck shell=bash disable=SC2154 # the settings belong to scripts/cluster
# Writes the private cluster's configuration into $dir.

# free_ports COUNT: prints the first of COUNT consecutive unused ports, below the kernel's ephemeral
# range.
free_ports() {
  local count=$1 first port used
  used=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true)
  while :; do
    first=$((2048 + RANDOM % 7000))
    for ((port = first; port < first + count; port++)); do
      [[ $used != *$(printf ':%04X ' "$port")* ]] || continue 2
    done
    echo "$first"
    return
  done
}

# Makes a folder with all of Slurm's plugins except PMIx, and prints its path.
plugins_without_pmix() {
  local installed
  installed=$(ldd "$(command -v srun)" | awk '/libslurmfull/ { print $3 }')
  mkdir "$dir/plugins"
  find "$(dirname "$installed")" -maxdepth 1 -name '*.so' ! -name 'mpi_pmix*' \
    -exec ln -st "$dir/plugins" {} +
  echo "$dir/plugins"
}

# node_lines NAME PORT GPUS: adds a node to slurm.conf and its GPUs to gres.conf.
node_lines() {
  local name=$1 port=$2 count=$3 gpu device resources='' shape
  shape=$(slurmd -C 2>/dev/null |
    grep -oE '(CPUs|Boards|SocketsPerBoard|CoresPerSocket|ThreadsPerCore)=[0-9]+' | xargs)
  ((cores == host_cores)) || shape="CPUs=$cores Sockets=1 CoresPerSocket=$cores ThreadsPerCore=1"
  for ((gpu = 0; gpu < count; gpu++)); do
    # Slurm sets the GPU variables only for device files.
    device=${devices[gpu]:-$dir/dev/gpu$gpu}
    [[ -e $device ]] || ln -s /dev/null "$device"
    echo "NodeName=$name Name=gpu Type=$gpu_type File=$device Flags=${vendor}_gpu_env" \
      >>"$dir/gres.conf"
  done
  ((count == 0)) || resources="Gres=gpu:$gpu_type:$count"
  if ((count > 0 && shards > 0)); then
    resources+=",shard:$((shards * count))"
    echo "NodeName=$name Name=shard Count=$((shards * count))" >>"$dir/gres.conf"
  fi
  echo "NodeName=$name Name=scratch Count=100 Flags=CountOnly" >>"$dir/gres.conf"
  resources="${resources:-Gres=}${resources:+,}scratch:100"
  echo "NodeName=$name NodeHostname=$host NodeAddr=$address Port=$port" \
    "$shape RealMemory=$memory $resources" >>"$dir/slurm.conf"
}

write_slurm_config() {
  local port node memory host_cores binding=affinity
  port=$(free_ports $((nodes + 1)))
  memory=$(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo)
  host_cores=$(lscpu --parse=CORE | grep -v '^#' | sort -u | wc -l)
  # Slurm gives each task a core, so a node with more GPUs than the machine has cores claims more.
  # It cannot bind tasks to cores that are only claimed.
  : "${cores:=$((most_gpus > host_cores ? most_gpus : host_cores))}"
  ((cores <= host_cores)) || binding=none
  mkdir "$dir/state" "$dir/dev"
  cat >"$dir/slurm.conf" <<EOF
ClusterName=yoke
SlurmctldHost=$host($address)
SlurmctldPort=$port
# A job step's MASTER_PORT follows from its job's id, so clusters on one machine must not share ids.
FirstJobId=$port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/slurmctld.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdSpoolDir=$dir/%n/spool
SlurmdPidFile=$dir/%n/slurmd.pid
SlurmdLogFile=$dir/%n/slurmd.log
TmpFS=$dir/%n/tmp
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/$binding
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0,sched_min_interval=0
GresTypes=gpu,shard,scratch
PlugStackConfig=$dir/plugstack.conf
MailProg=/bin/true
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
EOF
  printf '%s\n' "${conf[@]}" >>"$dir/slurm.conf"
  $pmix || echo "PluginDir=$(plugins_without_pmix)" >>"$dir/slurm.conf"
  for ((node = 1; node <= nodes; node++)); do
    mkdir -p "$dir/n$node/spool" "$dir/n$node/tmp"
    node_lines "n$node" $((port + node)) "${gpus[node - 1]:-${gpus[-1]}}"
  done
  echo "PartitionName=main Nodes=ALL Default=YES State=UP" >>"$dir/slurm.conf"
  echo "PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP" >>"$dir/slurm.conf"
  # From 23.11 on, slurmd sets up cgroups unless it is told not to.
  if (($(slurmd -V | sed -E 's/[^0-9]*([0-9]+)\.([0-9]+).*/\1\2/') >= 2311)); then
    echo CgroupPlugin=disabled >"$dir/cgroup.conf"
  elif [[ -e $dir/plugins/cgroup_none.so ]]; then # This is the empty one of a bundle.
    echo CgroupPlugin=cgroup/none >"$dir/cgroup.conf"
  fi
  printf '%s\n' "${plugstack[@]}" >"$dir/plugstack.conf"
}
