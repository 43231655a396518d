// Takes the place of trainer/kernels/device_backend.cpp in a copy of the trainer, whose CPU also
// claims to have bf16. ODD_KERNELS says which kernels it gets:
//
//     cuda     the CUDA kernels' source, run on the CPU
//     wrong    the CPU's, but one value of a pool's gradient is wrong on the last rank
//     refused  the CPU's, but a pool's gradient cannot be launched on the last rank
//     slow     the CPU's, but the backward pass of a bias is slow
//     missing  none, as if they did not compile, on the last rank

#include <chrono>
#include <cstdlib>
#include <stdexcept>

#include "tests/programs/cuda_on_cpu.hpp"
#include "trainer/kernels/cpu/kernels.hpp"
#include "trainer/kernels/device_backend.hpp"
#include "yoke/torch/device.hpp"

bool yoke::has_fast_bfloat16(c10::Device /*device*/) { return true; }

namespace yoke::trainer::kernels {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_odd_here(const std::string& way) {
  return variable("ODD_KERNELS") == way &&
         std::stoi(variable("RANK")) + 1 == std::stoi(variable("WORLD_SIZE"));
}

void on_this_thread(int count, const std::function<void(int)>& work) {
  for (int i = 0; i < count; ++i) work(i);
}

class OddBackend final : public Backend {
 public:
  explicit OddBackend(NumberType type) : sound_(make_cpu_backend(type, on_this_thread)) {}

  void run(const Call& call) override {
    sound_->run(call);
    const auto* pool = std::get_if<MaxPoolGradient>(&call);
    if (pool != nullptr && is_odd_here("wrong")) static_cast<float*>(pool->for_x)[1] += 1;
    if (pool != nullptr && is_odd_here("refused")) throw std::runtime_error("a made-up fault");
    if (!std::holds_alternative<GradientSums>(call)) return;
    // Timings leave out the time in which a rank sleeps.
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(30);
    while (variable("ODD_KERNELS") == "slow" && std::chrono::steady_clock::now() < end) continue;
  }

  [[nodiscard]] bool is_gpu() const override { return false; }

 private:
  std::unique_ptr<Backend> sound_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(c10::Device /*device*/, c10::ScalarType type,
                                      Cache& /*cache*/) {
  if (is_odd_here("missing")) throw std::runtime_error("a made-up fault");
  if (variable("ODD_KERNELS") == "cuda") return make_cuda_on_cpu(number_type(type), 1);
  return std::make_unique<OddBackend>(number_type(type));
}

std::string describe_hardware(c10::Device /*device*/) { return "an odd CPU"; }

}  // namespace yoke::trainer::kernels
