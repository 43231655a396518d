// Blocks run one after another, and a block's threads are fibers that change at each
// __syncthreads(). Both go in a shuffled order, so a missing barrier shows as a wrong result.

#include "tests/programs/cuda_on_cpu.hpp"

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "trainer/kernels/cuda/launch.hpp"

namespace yoke::trainer::kernels::cuda {
namespace {

struct Index {
  unsigned x = 0, y = 0;
};

Index threadIdx, blockIdx, gridDim;

struct Fiber {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(1 << 16);
  int barriers = 0;
  bool done = false;
};

ucontext_t scheduler;
std::vector<Fiber> fibers;
std::function<void()> kernel_body;
std::mt19937 chance;  // NOLINT(bugprone-random-generator-seed): a failure must repeat

std::vector<unsigned> shuffled(std::size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::shuffle(order, chance);
  return order;
}

void run_fiber() {
  kernel_body();
  fibers[threadIdx.x].done = true;
}

void reset_fiber(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  fiber.context.uc_link = &scheduler;
  fiber.barriers = 0;
  fiber.done = false;
  makecontext(&fiber.context, run_fiber, 0);
}

void run_block() {
  fibers.resize(block_threads);
  std::ranges::for_each(fibers, reset_fiber);
  while (!fibers[0].done) {
    for (const auto thread : shuffled(fibers.size())) {
      threadIdx.x = thread;
      swapcontext(&scheduler, &fibers[thread].context);
    }
    const auto is_elsewhere = [](const Fiber& fiber) {
      return fiber.barriers != fibers[0].barriers;
    };
    if (std::ranges::any_of(fibers, is_elsewhere)) {
      throw std::logic_error("only some of a block's threads reached a barrier");
    }
  }
}

// These stand for what CUDA and kernels.cu give the kernels.

#define __shared__ static

void __syncthreads() {
  ++fibers[threadIdx.x].barriers;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void __threadfence() {}
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
using std::isnan;

unsigned atomicInc(unsigned* counter, unsigned last) {
  return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
}

Quad load_past_l1(const Quad* quad) { return *quad; }

unsigned round_to_bf16_pair(float low, float high) {
  const auto rounded = [](float value) {
    const auto bits = __float_as_uint(value);
    return isnan(value) ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

unsigned short round_to_fp16(float value) {
  return std::bit_cast<unsigned short>(static_cast<_Float16>(value));
}

float widen_fp16(unsigned short bits) { return std::bit_cast<_Float16>(bits); }

}  // namespace
}  // namespace yoke::trainer::kernels::cuda

#include "trainer/kernels/cuda/depthwise.cuh"
#include "trainer/kernels/cuda/images.cuh"
#include "trainer/kernels/cuda/norm.cuh"
#include "trainer/kernels/cuda/pool.cuh"

namespace yoke::trainer::kernels::cuda {
namespace {

using Entries = std::map<std::string, void (*)(const Launch&)>;

template <class Arguments, class V>
void enter(const Launch& launch) {
  run<V>(*static_cast<const Arguments*>(launch.arguments), launch.tiling);
}

template <class T>
Entries entries_for() {
  Entries entries;
#define ENTRY(Arguments, width) \
  entries["yoke_" #Arguments #width] = enter<Arguments, Packed<T, (width)>>;
  YOKE_NARROW_KERNELS(ENTRY)
  if constexpr (T::in_word == 2) {
    YOKE_WIDE_KERNELS(ENTRY)
  }
  return entries;
}

class CudaOnCpu final : public Backend {
 public:
  CudaOnCpu(NumberType type, int multiprocessors)
      : type_(type),
        multiprocessors_(multiprocessors),
        scratch_(scratch_bytes(multiprocessors) / sizeof(Quad)) {
    if (type == NumberType::fp32) entries_ = entries_for<Fp32>();
    if (type == NumberType::bf16) entries_ = entries_for<Bf16>();
    if (type == NumberType::fp16) entries_ = entries_for<Fp16>();
  }

  void run(const Call& call) override {
    const auto launch = plan_launch(call, type_, multiprocessors_, scratch_.data());
    kernel_body = [&, entry = entries_.at(launch.kernel)] { entry(launch); };
    gridDim = {launch.tiles, launch.shares};
    for (const auto block : shuffled(std::size_t{launch.tiles} * launch.shares)) {
      blockIdx = {block % launch.tiles, block / launch.tiles};
      run_block();
    }
  }

  [[nodiscard]] bool is_gpu() const override { return true; }

 private:
  NumberType type_;
  int multiprocessors_;
  std::vector<Quad> scratch_;
  Entries entries_;
};

}  // namespace
}  // namespace yoke::trainer::kernels::cuda

std::unique_ptr<yoke::trainer::kernels::Backend> yoke::trainer::kernels::make_cuda_on_cpu(
    NumberType type, int multiprocessors) {
  return std::make_unique<cuda::CudaOnCpu>(type, multiprocessors);
}
