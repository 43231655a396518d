#include "runtime/bootstrap/rank_gpu.hpp"

#include <fmt/format.h>

#include <set>

#include "base/text.hpp"

namespace yoke::bootstrap {

RankGpu open_gpu(Device wanted, const Environment& environment, const char* for_cpus,
                 RankInfo& self) {
  const auto ordinal = to_count(value_of(environment, "YOKE_DEVICE"));
  if (wanted == Device::cuda && !ordinal) {
    throw std::invalid_argument(
        environment.contains("SLURM_JOB_ID")
            ? "CUDA was asked for, but the job step has no GPU; add --gres=gpu:N"
            : "CUDA was asked for, but no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (wanted == Device::cpu || !ordinal) return {};
  try {
    auto& backend = comm::load_gpu_backend();
    const auto selected = backend.select(value_of(environment, "YOKE_GPU"), *ordinal);
    if (!value_of(environment, "CUDA_VISIBLE_DEVICES").starts_with("MIG-")) {
      const auto host = environment.find("NCCL_HOSTID");
      self.nccl_gpu = (host != environment.end() ? host->second : self.machine) + selected.pci;
    }
    if (value_of(environment, "RANK") == "0") self.nccl_id = backend.unique_id();
    return {&backend, selected.ordinal};
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("GPU {} was granted and cannot be used. {}. Check the driver with nvidia-smi; "
                    "to compute on the CPU, {}",
                    self.member.gpu, error.what(), for_cpus));
  }
}

bool nccl_can_serve(const std::vector<RankInfo>& ranks) {
  std::set<std::string> gpus;
  for (const auto& rank : ranks) gpus.insert(rank.nccl_gpu);
  return !gpus.contains("") && gpus.size() == ranks.size();
}

}  // namespace yoke::bootstrap
