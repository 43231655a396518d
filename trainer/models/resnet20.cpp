// The CIFAR network of He et al. 2015, "Deep Residual Learning for Image Recognition", whose
// shortcuts have no weights.

#include <fmt/format.h>

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

Value block(LayerGraph& g, const std::string& name, Value x, std::int64_t channels) {
  const bool halves = channels != x.shape.channels;
  auto y = g.relu(g.batch_norm(
      name + ".bn1", g.conv(name + ".conv1", x, {.channels = channels, .stride = halves ? 2 : 1})));
  if (halves) x = g.subsample(x, channels);
  y = g.batch_norm(name + ".bn2", g.conv(name + ".conv2", y, {channels}));
  return g.relu(g.add(y, x));
}

void build(LayerGraph& g, std::int64_t classes) {
  auto x = g.relu(g.batch_norm("bn1", g.conv("conv1", g.input(), {16})));
  for (int stage = 0; stage < 3; ++stage) {
    for (int i = 0; i < 3; ++i) {
      x = block(g, fmt::format("layer{}.{}", stage + 1, i), x, 16 << stage);
    }
  }
  g.output(g.linear("fc", g.adaptive_average_pool(x, 1), classes));
}

const Registration resnet20("resnet20", {{.weight_decay = 5e-4,
                                          .nesterov = true,
                                          .epochs = 20,
                                          .augment = {.padded_crop = true, .flip = true},
                                          .large_batch = {.muon_learning_rate = 4e-3,
                                                          .muon_weight_decay = 0.2}},
                                         build});

}  // namespace
}  // namespace yoke::trainer
