#include "trainer/kernels/cuda/launch.hpp"

#include <algorithm>
#include <stdexcept>

namespace yoke::trainer::kernels::cuda {
namespace {

constexpr int most_tiles = most_channels / tile_channels;
/// A reduction has no more blocks than fit at once, because one block adds up all their sums.
constexpr int reducing_blocks = 2, streaming_blocks = 16;

struct Workload {
  const char* name;
  Rows rows;
  int rows_of_thread;  ///< A thread gets at least so many, to pay for its set-up.
  int blocks_of_multiprocessor = streaming_blocks;
  bool may_be_wide = true;
};

Rows strips_of(const Windows& w, bool of_input) {
  const int height = of_input ? w.height : w.out_height, width = of_input ? w.width : w.out_width;
  return {w.images * height * ((width + strip - 1) / strip), w.channels};
}

Workload workload(const Statistics& call) { return {"Statistics", call.rows, 8, reducing_blocks}; }
Workload workload(const Normalise& call) { return {"Normalise", call.rows, 4}; }
Workload workload(const InputGradient& call) { return {"InputGradient", call.rows, 4}; }

Workload workload(const GradientSums& call) {
  return {"GradientSums", call.rows, 3, reducing_blocks};
}

Workload workload(const MaxPool& call) {
  const auto& w = call.windows;
  return {"MaxPool", {w.images * w.out_height * w.out_width, w.channels}, 1};
}

Workload workload(const MaxPoolGradient& call) {
  const auto& w = call.windows;
  return {"MaxPoolGradient", {w.images * w.height * w.width, w.channels}, 1};
}

Workload workload(const Depthwise& call) {
  return {"Depthwise", strips_of(call.windows, call.transposed), 2, streaming_blocks, false};
}

Workload workload(const DepthwiseWeightGradient& call) {
  return {"DepthwiseWeightGradient", strips_of(call.windows, false), 2, reducing_blocks, false};
}

Workload workload(const Images& call) {
  const Rows pixels{call.count * call.height * call.width, channel_multiple};
  return {"Images", pixels, 1, streaming_blocks, false};
}

Workload workload(const auto& /*winograd*/) {
  throw std::logic_error("only CPUs have that kernel");
}

int divide_up(int count, int size) { return (count + size - 1) / size; }

}  // namespace

std::size_t scratch_bytes(int multiprocessors) {
  const std::size_t blocks = std::max(reducing_blocks * multiprocessors, most_tiles);
  return most_tiles * sizeof(unsigned) + blocks * most_sums * tile_channels * sizeof(float);
}

Launch plan_launch(const Call& call, NumberType type, int multiprocessors, void* scratch) {
  const auto work = std::visit([](const auto& arguments) { return workload(arguments); }, call);
  const bool wide = work.may_be_wide && type != NumberType::fp32 && work.rows.channels % 8 == 0;
  const int width = wide ? 8 : channel_multiple, vectors = work.rows.channels / width;
  const int tiles = divide_up(work.rows.channels, tile_channels);
  const int lanes = divide_up(vectors, tiles);
  const int wanted = divide_up(work.rows.count, block_threads / lanes * work.rows_of_thread);
  const int allowed = std::max(1, work.blocks_of_multiprocessor * multiprocessors / tiles);
  auto* arrivals = static_cast<unsigned*>(scratch);
  auto* sums = reinterpret_cast<Quad*>(arrivals + most_tiles);
  return {.kernel = "yoke_" + (work.name + std::to_string(width)),
          .arguments = std::visit([](const auto& each) -> const void* { return &each; }, call),
          .tiling = {work.rows.count, vectors, lanes, {sums, arrivals}},
          .tiles = static_cast<unsigned>(tiles),
          .shares = static_cast<unsigned>(std::min(wanted, allowed))};
}

}  // namespace yoke::trainer::kernels::cuda
