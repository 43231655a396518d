#include "trainer/kernels/cuda/compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

// The build writes this file, with `source_names` and `source_texts`. The first is kernels.cu.
#include "cuda_sources.inc"

namespace yoke::trainer::kernels::cuda {
namespace {

void check_nvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw std::runtime_error(nvrtcGetErrorString(result));
}

std::string architecture_for(int capability) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int each) { return each > capability; });
  if (known.empty()) throw std::runtime_error("this GPU is too old for PyTorch's NVRTC");
  const int nearest = std::ranges::max(known);
  return fmt::format("{}_{}", nearest == capability ? "sm" : "compute", nearest);
}

std::vector<std::string> options_for(NumberType type, const std::string& architecture) {
  std::vector<std::string> options{"--std=c++17", "--device-as-default-execution-space",
                                   "--gpu-architecture=" + architecture};
  if (type == NumberType::fp32) {
    options.emplace_back("-DYOKE_NUMBER=Fp32");
  } else {
    options.emplace_back(type == NumberType::bf16 ? "-DYOKE_NUMBER=Bf16" : "-DYOKE_NUMBER=Fp16");
    options.emplace_back("-DYOKE_HALF_PRECISION");
  }
  return options;
}

template <class Size, class Get>
std::string output_of(nvrtcProgram program, Size size_of, Get get) {
  std::size_t size = 0;
  check_nvrtc(size_of(program, &size));
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()));
  return bytes;
}

std::string compile(const std::vector<std::string>& options, bool to_ptx) {
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source_texts[0], source_names[0],
                                 static_cast<int>(std::size(source_names)) - 1, source_texts + 1,
                                 source_names + 1));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  std::vector<const char*> words;
  for (const auto& option : options) words.push_back(option.c_str());
  if (nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data()) != NVRTC_SUCCESS) {
    const auto log = output_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    throw std::runtime_error("NVRTC says: " + log.substr(0, log.find('\0')));
  }
  if (to_ptx) return output_of(program, nvrtcGetPTXSize, nvrtcGetPTX);
  return output_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace

std::string compiled_kernels(NumberType type, int capability, Cache& cache) {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  const auto architecture = architecture_for(capability);
  const auto options = options_for(type, architecture);
  const auto key = fmt::format("NVRTC {}.{} {}\n{}", major, minor, fmt::join(options, " "),
                               fmt::join(source_texts, ""));
  if (auto binary = cache.find(key)) return *std::move(binary);
  return cache.keep(key, compile(options, architecture.starts_with("compute")));
}

}  // namespace yoke::trainer::kernels::cuda
