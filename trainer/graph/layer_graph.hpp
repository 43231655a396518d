#pragma once

// A model is written as a graph of layers. That needs no LibTorch, so a model's file builds in a
// second. lower() turns the graph into a Plan, and execute() runs that on the model's Parameters.

#include <string>
#include <vector>

#include "trainer/data/shape.hpp"
#include "trainer/graph/layers.hpp"
#include "trainer/graph/model_parts.hpp"

namespace yoke::trainer {

struct Layer {
  Operator op;
  std::vector<std::size_t> inputs{};  ///< These are indexes of earlier layers.
  Shape shape{};                      ///< This is the shape of its output.
  std::string name{};                 ///< Its parameters are NAME.weight and NAME.bias.
};

/// A layer's output.
struct Value {
  std::size_t layer = 0;
  Shape shape;
};

/// A layer that gives logits.
struct Output {
  std::size_t layer = 0;
  double loss_weight = 1;
};

/// Its methods throw std::invalid_argument if the images are too small for the model.
class LayerGraph {
 public:
  explicit LayerGraph(Shape image) : layers_{{Input{}, {}, image}} {}

  [[nodiscard]] Value input() const { return {0, layers_.front().shape}; }
  Value conv(const std::string& name, Value x, Conv conv);
  Value linear(const std::string& name, Value x, std::int64_t features, Init init = Init::uniform);
  Value batch_norm(const std::string& name, Value x, BatchNorm norm = {});
  Value relu(Value x) { return elementwise(Relu{}, x); }
  Value relu6(Value x) { return elementwise(Relu6{}, x); }
  Value selu(Value x) { return elementwise(Selu{}, x); }
  Value max_pool(Value x, Window window);
  Value average_pool(Value x, Window window);
  Value adaptive_average_pool(Value x, std::int64_t side);
  Value add(Value a, Value b);
  Value concat(const std::vector<Value>& parts);
  Value dropout(Value x, double probability) { return elementwise(Dropout{probability}, x); }
  Value drop_path(Value x, double probability) { return elementwise(DropPath{probability}, x); }
  Value shift(Value x) { return elementwise(Shift{}, x); }
  Value subsample(Value x, std::int64_t channels);

  /// Marks the model's answer. It must come from a linear layer.
  void output(Value logits) { outputs_.insert(outputs_.begin(), {logits.layer, 1}); }
  /// Marks an auxiliary head, which is used only in training.
  void auxiliary(Value logits, double loss_weight) {
    outputs_.push_back({logits.layer, loss_weight});
  }

  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  /// Returns the main head first.
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }
  /// Describes those layers.
  [[nodiscard]] std::vector<Head> heads() const;

 private:
  Value append(Layer layer);
  Value elementwise(const Operator& op, Value x) { return append({op, {x.layer}, x.shape}); }

  std::vector<Layer> layers_;
  std::vector<Output> outputs_;
};

}  // namespace yoke::trainer
