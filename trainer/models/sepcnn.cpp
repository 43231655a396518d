// Separable convolutions that normalise themselves (Klambauer et al. 2017), so no rank's batch
// affects another sample.

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

void build(LayerGraph& g, std::int64_t classes) {
  auto x = g.selu(g.conv("stem", g.input(), {.channels = 32, .bias = true, .init = Init::lecun}));
  int count = 0;
  for (const auto& stage : std::vector<std::vector<std::int64_t>>{{32}, {64, 64}, {128, 128}}) {
    for (const auto& channels : stage) {
      const auto name = "separable" + std::to_string(++count);
      x = g.conv(name + ".depthwise", x,
                 {.channels = x.shape.channels, .groups = x.shape.channels, .init = Init::lecun});
      x = g.conv(name + ".pointwise", x,
                 {.channels = channels, .kernel = 1, .bias = true, .init = Init::lecun});
      if (&channels != &stage.back()) x = g.selu(x);
    }
    // SELU is increasing, so pooling first gives the same values for a quarter of the work.
    x = g.selu(g.max_pool(x, {}));
  }
  x = g.selu(g.linear("dense", x, 128, Init::lecun));
  g.output(g.linear("classifier", x, classes, Init::lecun));
}

const Registration sepcnn("sepcnn", {{.safe_batch = 1024,
                                      .sgd_learning_rate = 0.02,
                                      .large_batch = {.muon_learning_rate = 2e-3,
                                                      .muon_safe_batch = 2048,
                                                      .lars_learning_rate = 3,
                                                      .lars_max_gradient_norm = 0.03,
                                                      .lars_gain = 2}},
                                     build});

}  // namespace
}  // namespace yoke::trainer
