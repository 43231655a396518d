#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

void build(LayerGraph& g, std::int64_t classes) {
  auto x = g.relu(g.linear("fc1", g.input(), 256));
  x = g.relu(g.linear("fc2", x, 128));
  g.output(g.linear("fc3", x, classes));
}

const Registration mlp("mlp", {{.batch_per_gpu = 64,
                                .reference_batch = 64,
                                .sgd_learning_rate = 0.02,
                                .large_batch = {.muon_learning_rate = 1.5e-3,
                                                .muon_weight_decay = 0.2,
                                                .muon_momentum = 0.8,
                                                .muon_safe_batch = 8192,
                                                .lars_learning_rate = 4,
                                                .lars_max_gradient_norm = 0.03}},
                               build});

}  // namespace
}  // namespace yoke::trainer
