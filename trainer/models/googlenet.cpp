// GoogLeNet (Szegedy et al. 2014) and its two auxiliary heads, with torchvision's layers and names.

#include <array>

#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

constexpr Window halve{3, 2, 0, true};

Value unit(LayerGraph& g, const std::string& name, Value x, Conv conv) {
  return g.relu(g.batch_norm(name + ".bn", g.conv(name + ".conv", x, conv), {.epsilon = 1e-3}));
}

/// torchvision's third branch is 3x3 where the paper's is 5x5, and published weights follow it.
Value inception(LayerGraph& g, const std::string& id, Value x, std::array<std::int64_t, 6> widths) {
  const auto name = "inception" + id + ".branch";
  return g.concat({unit(g, name + "1", x, {widths[0], 1}),
                   unit(g, name + "2.1", unit(g, name + "2.0", x, {widths[1], 1}), {widths[2]}),
                   unit(g, name + "3.1", unit(g, name + "3.0", x, {widths[3], 1}), {widths[4]}),
                   unit(g, name + "4.1", g.max_pool(x, {3, 1, 1, true}), {widths[5], 1})});
}

void auxiliary(LayerGraph& g, const std::string& name, Value x, std::int64_t classes) {
  x = unit(g, name + ".conv", g.adaptive_average_pool(x, 4), {128, 1});
  x = g.dropout(g.relu(g.linear(name + ".fc1", x, 1024)), 0.7);
  g.auxiliary(g.linear(name + ".fc2", x, classes), 0.3);
}

void build(LayerGraph& g, std::int64_t classes) {
  auto x = g.max_pool(unit(g, "conv1", g.input(), {64, 7, 2}), halve);
  x = g.max_pool(unit(g, "conv3", unit(g, "conv2", x, {64, 1}), {192}), halve);
  x = inception(g, "3a", x, {64, 96, 128, 16, 32, 32});
  x = inception(g, "3b", x, {128, 128, 192, 32, 96, 64});
  x = inception(g, "4a", g.max_pool(x, halve), {192, 96, 208, 16, 48, 64});
  auxiliary(g, "aux1", x, classes);
  x = inception(g, "4b", x, {160, 112, 224, 24, 64, 64});
  x = inception(g, "4c", x, {128, 128, 256, 24, 64, 64});
  x = inception(g, "4d", x, {112, 144, 288, 32, 64, 64});
  auxiliary(g, "aux2", x, classes);
  x = inception(g, "4e", x, {256, 160, 320, 32, 128, 128});
  x = inception(g, "5a", g.max_pool(x, {2, 2, 0, true}), {256, 160, 320, 32, 128, 128});
  x = inception(g, "5b", x, {384, 192, 384, 48, 128, 128});
  g.output(g.linear("fc", g.dropout(g.adaptive_average_pool(x, 1), 0.2), classes));
}

const Registration googlenet("googlenet", {imagenet_recipe, build});

}  // namespace
}  // namespace yoke::trainer
