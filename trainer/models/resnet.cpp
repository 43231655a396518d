// ResNet-18 and ResNet-50 (He et al. 2015), with torchvision's layers and names.

#include <fmt/format.h>

#include <array>

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

Value block(LayerGraph& g, const std::string& name, Value x, const std::vector<Conv>& convs) {
  auto y = x;
  std::int64_t stride = 1;
  for (std::size_t i = 1; i <= convs.size(); ++i) {
    y = g.conv(fmt::format("{}.conv{}", name, i), y, convs[i - 1]);
    // A block starts as the identity, which large batches need (Goyal et al. 2017).
    y = g.batch_norm(fmt::format("{}.bn{}", name, i), y,
                     {.initial_scale = i == convs.size() ? 0.0 : 1.0});
    if (i < convs.size()) y = g.relu(y);
    stride *= convs[i - 1].stride;
  }
  if (stride != 1 || x.shape.channels != y.shape.channels) {
    x = g.batch_norm(name + ".downsample.1",
                     g.conv(name + ".downsample.0", x, {y.shape.channels, 1, stride}));
  }
  return g.relu(g.add(y, x));
}

void resnet(LayerGraph& g, std::int64_t classes, std::array<int, 4> depths, bool bottleneck) {
  auto x =
      g.max_pool(g.relu(g.batch_norm("bn1", g.conv("conv1", g.input(), {64, 7, 2}))), {3, 2, 1});
  for (int stage = 0; stage < 4; ++stage) {
    for (int i = 0; i < depths[stage]; ++i) {
      const std::int64_t width = 64 << stage;
      const std::int64_t stride = stage > 0 && i == 0 ? 2 : 1;
      x = block(g, fmt::format("layer{}.{}", stage + 1, i), x,
                bottleneck ? std::vector<Conv>{{width, 1}, {width, 3, stride}, {4 * width, 1}}
                           : std::vector<Conv>{{width, 3, stride}, {width}});
    }
  }
  g.output(g.linear("fc", g.adaptive_average_pool(x, 1), classes));
}

void build18(LayerGraph& g, std::int64_t classes) { resnet(g, classes, {2, 2, 2, 2}, false); }
void build50(LayerGraph& g, std::int64_t classes) { resnet(g, classes, {3, 4, 6, 3}, true); }

const Registration resnet18("resnet18", {imagenet_recipe, build18});
const Registration resnet50("resnet50", {imagenet_recipe, build50});

}  // namespace
}  // namespace yoke::trainer
