#include "trainer/models/graph.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace yoke::trainer {
namespace {

using Kind = Layer::Kind;

std::int64_t pooled_side(std::int64_t side, Pool pool) {
  const auto room = side + 2 * pool.padding - pool.kernel + (pool.round_up ? pool.stride - 1 : 0);
  if (room < 0) return 0;
  const auto windows = room / pool.stride + 1;
  return (windows - 1) * pool.stride >= side + pool.padding ? windows - 1 : windows;
}

}  // namespace

Value Graph::append(Layer layer) {
  if (layer.shape.size() <= 0) {
    const auto& image = layers_.front().shape;
    throw std::invalid_argument(fmt::format(
        "images of {}x{} are too small for this model; use larger ones, or --model mlp", image.height, image.width));
  }
  layers_.push_back(std::move(layer));
  return {layers_.size() - 1, layers_.back().shape};
}

Value Graph::like(Value x, Kind kind, double amount) {
  return append({.kind = kind, .inputs = {x.layer}, .shape = x.shape, .amount = amount});
}

Value Graph::conv(const std::string& name, Value x, Conv conv) {
  const auto span = conv.dilation * (conv.kernel - 1) + 1;
  const Pool window{span, conv.stride, conv.padded ? span / 2 : 0};
  const Shape shape{conv.channels, pooled_side(x.shape.height, window), pooled_side(x.shape.width, window)};
  return append({Kind::conv, name, {x.layer}, shape, conv, window});
}

Value Graph::linear(const std::string& name, Value x, std::int64_t features, Init init) {
  return append({Kind::linear, name, {x.layer}, {features, 1, 1}, {.bias = true, .init = init}});
}

Value Graph::batch_norm(const std::string& name, Value x, Init scale, double epsilon) {
  return append({Kind::batch_norm, name, {x.layer}, x.shape, {.init = scale}, {}, epsilon});
}

Value Graph::pooled(Value x, Kind kind, Pool pool) {
  const Shape shape{x.shape.channels, pooled_side(x.shape.height, pool), pooled_side(x.shape.width, pool)};
  return append({.kind = kind, .inputs = {x.layer}, .shape = shape, .pool = pool});
}

Value Graph::pool_to(Value x, std::int64_t side) {
  return append({.kind = Kind::pool_to, .inputs = {x.layer}, .shape = {x.shape.channels, side, side}});
}

Value Graph::add(Value a, Value b) {
  return append({.kind = Kind::add, .inputs = {a.layer, b.layer}, .shape = a.shape});
}

Value Graph::concat(const std::vector<Value>& parts) {
  Layer layer{.kind = Kind::concat, .shape = {0, parts.front().shape.height, parts.front().shape.width}};
  for (const auto& part : parts) {
    layer.inputs.push_back(part.layer);
    layer.shape.channels += part.shape.channels;
  }
  return append(layer);
}

Value Graph::subsample(Value x, std::int64_t channels) {
  return append({.kind = Kind::subsample,
                 .inputs = {x.layer},
                 .shape = {channels, (x.shape.height + 1) / 2, (x.shape.width + 1) / 2}});
}

}  // namespace yoke::trainer
