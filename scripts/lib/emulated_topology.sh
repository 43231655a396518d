# shellcheck shell=bash
# Describes this machine's real cores, with emulated GPUs, as hwloc XML.

# Prints the CPUs that this process may use, with one line for each core, such as "0 64".
usable_cores() {
  local allowed
  allowed=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
  lscpu --parse=CORE,CPU | awk -F, -v allowed="$allowed" '
    BEGIN {
      for (i = split(allowed, ranges, ","); i > 0; i--) {
        last = split(ranges[i], ends, "-")
        for (cpu = +ends[1]; cpu <= +ends[last]; cpu++) usable[cpu] = 1
      }
    }
    !/^#/ && $2 in usable { if (!($1 in cpus)) order[n++] = $1; cpus[$1] = cpus[$1] " " $2 }
    END { for (i = 0; i < n; i++) print substr(cpus[order[i]], 2) }'
}

# Prints the cpuset and nodeset attributes of an hwloc object that covers the given CPUs.
cpuset_attributes() {
  local cpu i words=() mask=
  for cpu; do words[cpu / 32]=$((${words[cpu / 32]:-0} | 1 << cpu % 32)); done
  for i in "${!words[@]}"; do :; done # leaves the highest index in i
  for (( ; i >= 0; i--)); do printf -v mask '%s,0x%08x' "$mask" "${words[i]:-0}"; done
  echo "cpuset=\"${mask#,}\" complete_cpuset=\"${mask#,}\" nodeset=\"0x1\" complete_nodeset=\"0x1\""
}

# emulated_package INDEX FIRST_GPU END_GPU CORE...
# shellcheck disable=SC2048,SC2086 # a core is a list of words
emulated_package() {
  local index=$1 gpu=$2 end=$3 core cpu
  shift 3
  echo "<object type=\"Package\" os_index=\"$index\" $(cpuset_attributes $*)>"
  for core; do
    echo "<object type=\"Core\" os_index=\"${core%% *}\" $(cpuset_attributes $core)>"
    for cpu in $core; do
      echo "<object type=\"PU\" os_index=\"$cpu\" $(cpuset_attributes "$cpu")/>"
    done
    echo '</object>'
  done
  for (( ; gpu < end; gpu++)); do
    printf '<object type="PCIDev" pci_busid="0000:%02x:00.0" ' $((gpu + 1))
    echo "pci_type=\"0302 [$vendor_id:0000] [0000:0000] 00\"/>"
  done
  echo '</object>'
}

# emulated_topology GPUS [nvidia|amd]
# The first half of the GPUs is near the second half of the cores. So a binding that merely counts
# upwards shows up as wrong.
# shellcheck disable=SC2048,SC2086
emulated_topology() {
  local gpus=$1 cores half vendor_id=10de
  [[ ${2:-} != amd ]] || vendor_id=1002
  mapfile -t cores < <(usable_cores)
  half=$((${#cores[@]} / 2))
  echo '<?xml version="1.0" encoding="UTF-8"?>'
  echo '<!DOCTYPE topology SYSTEM "hwloc2.dtd">'
  echo '<topology version="2.0">'
  echo "<object type=\"Machine\" os_index=\"0\" $(cpuset_attributes ${cores[*]})>"
  echo "<object type=\"NUMANode\" os_index=\"0\" $(cpuset_attributes ${cores[*]})/>"
  if ((half == 0)); then
    emulated_package 0 0 "$gpus" "${cores[@]}"
  else
    emulated_package 0 $(((gpus + 1) / 2)) "$gpus" "${cores[@]:0:half}"
    emulated_package 1 0 $(((gpus + 1) / 2)) "${cores[@]:half}"
  fi
  echo '</object>'
  echo '</topology>'
}
