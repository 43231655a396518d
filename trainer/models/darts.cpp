// The second-order CIFAR network of Liu et al. 2018, "DARTS": 20 cells, 36 channels and an
// auxiliary head.

#include <fmt/format.h>

#include <array>

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

enum class Op { separable, dilated, max_pool, skip };

struct Edge {
  Op op;
  int from;
};

/// Each pair of edges is summed into a new state. States 0 and 1 are the outputs of the two cells
/// before.
using Cell = std::array<Edge, 8>;
constexpr Cell normal_cell{{{Op::separable, 0},
                            {Op::separable, 1},
                            {Op::separable, 0},
                            {Op::separable, 1},
                            {Op::separable, 1},
                            {Op::skip, 0},
                            {Op::skip, 0},
                            {Op::dilated, 2}}};
constexpr Cell reduction_cell{{{Op::max_pool, 0},
                               {Op::max_pool, 1},
                               {Op::skip, 2},
                               {Op::max_pool, 1},
                               {Op::max_pool, 0},
                               {Op::skip, 2},
                               {Op::skip, 2},
                               {Op::max_pool, 1}}};

Value conv(LayerGraph& g, const std::string& name, Value x, Conv options) {
  options.init = Init::uniform;
  return g.conv(name, x, options);
}

Value separable(LayerGraph& g, const std::string& name, Value x, std::int64_t dilation) {
  const auto channels = x.shape.channels;
  x = conv(g, name + ".depthwise", g.relu(x), {channels, 3, 1, channels, dilation});
  return g.batch_norm(name + ".bn", conv(g, name + ".pointwise", x, {channels, 1}));
}

/// Brings a cell's input to its channels, and to half the size with two interleaved strides if need
/// be.
Value fit(LayerGraph& g, const std::string& name, Value x, std::int64_t channels, bool halve) {
  x = g.relu(x);
  return g.batch_norm(name + ".bn",
                      halve ? g.concat({conv(g, name + ".even", x, {channels / 2, 1, 2}),
                                        conv(g, name + ".odd", g.shift(x), {channels / 2, 1, 2})})
                            : conv(g, name + ".conv", x, {channels, 1}));
}

Value follow(LayerGraph& g, const std::string& name, Op op, Value x) {
  if (op == Op::skip) return x;
  if (op == Op::max_pool) x = g.max_pool(x, {3, 2, 1});
  if (op == Op::dilated) x = separable(g, name, x, 2);
  if (op == Op::separable) x = separable(g, name + ".1", separable(g, name + ".0", x, 1), 1);
  return g.drop_path(x, 0.2);
}

void auxiliary(LayerGraph& g, Value x, std::int64_t classes) {
  x = g.relu(x);
  x = x.shape.height == 8 && x.shape.width == 8 ? g.average_pool(x, {5, 3})
                                                : g.adaptive_average_pool(x, 2);
  x = g.relu(g.batch_norm("aux.bn1", conv(g, "aux.conv1", x, {128, 1})));
  x = g.relu(g.batch_norm(
      "aux.bn2", conv(g, "aux.conv2", x, {.channels = 768, .kernel = 2, .padded = false})));
  g.auxiliary(g.linear("aux.fc", x, classes), 0.4);
}

void build(LayerGraph& g, std::int64_t classes) {
  constexpr int cells = 20;
  std::int64_t channels = 36;
  auto last = g.batch_norm("stem.bn", conv(g, "stem.conv", g.input(), {3 * channels}));
  auto before = last;
  bool reduced = false;
  for (int i = 0; i < cells; ++i) {
    const bool reduces = i == cells / 3 || i == 2 * cells / 3;
    if (reduces) channels *= 2;
    const auto name = fmt::format("cells.{}", i);
    std::vector states{fit(g, name + ".fit0", before, channels, reduced),
                       fit(g, name + ".fit1", last, channels, false)};
    const Cell& cell = reduces ? reduction_cell : normal_cell;
    for (std::size_t e = 0; e < cell.size(); e += 2) {
      const auto first =
          follow(g, fmt::format("{}.ops.{}", name, e), cell[e].op, states[cell[e].from]);
      states.push_back(g.add(first, follow(g, fmt::format("{}.ops.{}", name, e + 1), cell[e + 1].op,
                                           states[cell[e + 1].from])));
    }
    before = last;
    last = g.concat({states.begin() + 2, states.end()});
    reduced = reduces;
    if (i == 2 * cells / 3) auxiliary(g, last, classes);
  }
  g.output(g.linear("classifier", g.adaptive_average_pool(last, 1), classes));
}

const Registration darts("darts", {{.batch_per_gpu = 96,
                                    .safe_batch = 1536,
                                    .reference_batch = 96,
                                    .sgd_learning_rate = 0.025,
                                    .weight_decay = 3e-4,
                                    .max_gradient_norm = 5,
                                    .epochs = 600,
                                    .augment = {.padded_crop = true, .flip = true, .cutout = true}},
                                   build});

}  // namespace
}  // namespace yoke::trainer
