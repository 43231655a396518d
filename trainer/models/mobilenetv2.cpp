// MobileNetV2 (Sandler et al. 2018), with torchvision's layers and names.

#include <fmt/format.h>

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

Value unit(LayerGraph& g, const std::string& name, Value x, Conv conv) {
  return g.relu6(g.batch_norm(name + ".1", g.conv(name + ".0", x, conv)));
}

struct Stage {
  std::int64_t expansion, channels, blocks, stride;
};

Value inverted_residual(LayerGraph& g, const std::string& prefix, Value x, const Stage& stage,
                        std::int64_t stride) {
  int count = 0;
  const auto next_name = [&] { return fmt::format("{}.conv.{}", prefix, count++); };
  const auto wide = x.shape.channels * stage.expansion;
  auto y = stage.expansion == 1 ? x : unit(g, next_name(), x, {wide, 1});
  y = unit(g, next_name(), y, {wide, 3, stride, wide});
  y = g.conv(next_name(), y, {stage.channels, 1});
  y = g.batch_norm(next_name(), y);
  return stride == 1 && x.shape.channels == stage.channels ? g.add(y, x) : y;
}

void build(LayerGraph& g, std::int64_t classes) {
  int count = 0;
  const auto next_name = [&] { return fmt::format("features.{}", count++); };
  auto x = unit(g, next_name(), g.input(), {32, 3, 2});
  for (const auto& stage : std::vector<Stage>{{1, 16, 1, 1},
                                              {6, 24, 2, 2},
                                              {6, 32, 3, 2},
                                              {6, 64, 4, 2},
                                              {6, 96, 3, 1},
                                              {6, 160, 3, 2},
                                              {6, 320, 1, 1}}) {
    for (int i = 0; i < stage.blocks; ++i) {
      x = inverted_residual(g, next_name(), x, stage, i == 0 ? stage.stride : 1);
    }
  }
  x = g.adaptive_average_pool(unit(g, next_name(), x, {1280, 1}), 1);
  g.output(g.linear("classifier.1", g.dropout(x, 0.2), classes, Init::small));
}

constexpr Recipe recipe() noexcept {
  auto lighter = imagenet_recipe;
  lighter.sgd_learning_rate = 0.05;
  lighter.weight_decay = 4e-5;
  lighter.epochs = 150;
  return lighter;
}

const Registration mobilenetv2("mobilenetv2", {recipe(), build});

}  // namespace
}  // namespace yoke::trainer
