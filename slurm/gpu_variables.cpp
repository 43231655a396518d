#include "slurm/gpu_variables.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

Environment visibility(const std::vector<Gpu>& visible, bool amd, const Environment& environment) {
  Words names;
  Words ordinals;
  for (const auto& gpu : visible) {
    ordinals.push_back(std::to_string(names.size()));
    names.push_back(gpu.name);
  }
  if (amd) {
    // ROCm applies the other lists to the GPUs that the first one has left.
    Environment variables{{"ROCR_VISIBLE_DEVICES", join(names, ",")},
                          {"HIP_VISIBLE_DEVICES", join(ordinals, ",")},
                          {"CUDA_VISIBLE_DEVICES", join(ordinals, ",")}};
    if (environment.contains("GPU_DEVICE_ORDINAL")) {
      variables["GPU_DEVICE_ORDINAL"] = join(ordinals, ",");
    }
    return variables;
  }
  Environment variables{{"CUDA_VISIBLE_DEVICES", join(names, ",")}};
  // Slurm sets these to the same value as CUDA_VISIBLE_DEVICES, for other vendors' GPUs.
  for (const char* alias : {"ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) {
    if (environment.contains(alias) &&
        environment.at(alias) == value_of(environment, "CUDA_VISIBLE_DEVICES")) {
      variables[alias] = join(names, ",");
    }
  }
  return variables;
}

}  // namespace

Environment gpu_variables(const RankDescription& rank, const StageSettings& settings,
                          const Environment& environment) {
  const auto& node = rank.layout.nodes[rank.node];
  const auto own = node.gpus_in(node.ranks[rank.local_rank].slot);
  if (own.empty()) return {};
  auto visible = node.own_gpus ? rank.own_gpus : node.gpus;
  // TensorFlow mirrors over every GPU that a worker sees, and a process can use only one MIG slice.
  if (settings.tf_config || own.front().is_slice()) visible.assign(own.begin(), own.end());
  auto variables = visibility(visible, rank.amd, environment);

  Words ordinals;
  for (const auto& gpu : own) {
    const auto found = std::ranges::find(visible, gpu.id, &Gpu::id);
    ordinals.push_back(std::to_string(found - visible.begin()));
  }
  variables["YOKE_DEVICE"] = ordinals.front();
  variables["YOKE_DEVICES"] = join(ordinals, ",");
  if (!own.front().pci.empty()) variables["YOKE_GPU"] = own.front().pci;
  if (!own.front().uuid.empty()) variables["YOKE_GPU_UUID"] = own.front().uuid;
  if (!node.isolated) return variables;
  // Each of these NCCL features maps a peer's memory, which needs access to the peer's device.
  for (const auto& [name, value] : Environment{
           {"NCCL_P2P_DISABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"}, {"NCCL_CUMEM_HOST_ENABLE", "0"}}) {
    if (!environment.contains(name)) variables[name] = value;
  }
  return variables;
}

}  // namespace yoke::slurm
