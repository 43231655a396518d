#include "trainer/graph/layer_graph.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace yoke::trainer {
namespace {

/// Returns how many windows fit along a side, as PyTorch counts them.
std::int64_t windows_along(std::int64_t side, Window window) {
  auto room = side + 2 * window.padding - window.kernel;
  if (window.ceil_mode) room += window.stride - 1;
  if (room < 0) return 0;
  const auto windows = room / window.stride + 1;
  // A last window that would start in the padding does not count.
  return (windows - 1) * window.stride >= side + window.padding ? windows - 1 : windows;
}

Shape windowed(std::int64_t channels, Shape input, Window window) {
  return {channels, windows_along(input.height, window), windows_along(input.width, window)};
}

}  // namespace

Value LayerGraph::append(Layer layer) {
  if (layer.shape.size() <= 0) {
    const auto& image = layers_.front().shape;
    throw std::invalid_argument(
        fmt::format("images of {}x{} are too small for this model; use larger ones, or --model mlp",
                    image.height, image.width));
  }
  layers_.push_back(std::move(layer));
  return {layers_.size() - 1, layers_.back().shape};
}

Value LayerGraph::conv(const std::string& name, Value x, Conv conv) {
  const Window window{conv.span(), conv.stride, conv.padding()};
  return append({conv, {x.layer}, windowed(conv.channels, x.shape, window), name});
}

Value LayerGraph::linear(const std::string& name, Value x, std::int64_t features, Init init) {
  return append({Linear{features, init}, {x.layer}, {features, 1, 1}, name});
}

Value LayerGraph::batch_norm(const std::string& name, Value x, BatchNorm norm) {
  return append({norm, {x.layer}, x.shape, name});
}

Value LayerGraph::max_pool(Value x, Window window) {
  return append({MaxPool{window}, {x.layer}, windowed(x.shape.channels, x.shape, window)});
}

Value LayerGraph::average_pool(Value x, Window window) {
  return append({AveragePool{window}, {x.layer}, windowed(x.shape.channels, x.shape, window)});
}

Value LayerGraph::adaptive_average_pool(Value x, std::int64_t side) {
  return append({AdaptiveAveragePool{side}, {x.layer}, {x.shape.channels, side, side}});
}

Value LayerGraph::add(Value a, Value b) { return append({Add{}, {a.layer, b.layer}, a.shape}); }

Value LayerGraph::concat(const std::vector<Value>& parts) {
  Layer layer{Concat{}, {}, {0, parts.front().shape.height, parts.front().shape.width}};
  for (const auto& part : parts) {
    layer.inputs.push_back(part.layer);
    layer.shape.channels += part.shape.channels;
  }
  return append(layer);
}

Value LayerGraph::subsample(Value x, std::int64_t channels) {
  const Shape shape{channels, (x.shape.height + 1) / 2, (x.shape.width + 1) / 2};
  return append({Subsample{channels}, {x.layer}, shape});
}

std::vector<Head> LayerGraph::heads() const {
  std::vector<Head> found;
  for (const auto& [layer, loss_weight] : outputs_) {
    const auto& name = layers_[layer].name;
    found.push_back({{name + ".weight", name + ".bias"}, loss_weight});
  }
  return found;
}

}  // namespace yoke::trainer
