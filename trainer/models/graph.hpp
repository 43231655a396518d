#pragma once

// A model is written as a graph of layers. That needs no LibTorch, so a model's file builds in a second; Network runs
// it.

#include <string>
#include <vector>

#include "trainer/shape.hpp"

namespace yoke::trainer {

/// How weights are drawn. Biases start at zero.
enum class Init {
  he,       ///< normal, by fan-out
  lecun,    ///< normal, by fan-in
  uniform,  ///< PyTorch's default
  small,    ///< normal, with deviation 0.01
  zero,     ///< for a batch norm's scale, which otherwise starts at one
};

struct Conv {
  std::int64_t channels = 0;
  std::int64_t kernel = 3;  ///< padded so that a stride of 1 keeps the size
  std::int64_t stride = 1;
  std::int64_t groups = 1;
  std::int64_t dilation = 1;
  bool padded = true;
  bool bias = false;
  Init init = Init::he;
};

struct Pool {
  std::int64_t kernel = 2, stride = 2, padding = 0;
  bool round_up = false;
};

struct Layer {
  enum class Kind {
    input,
    conv,
    linear,
    batch_norm,
    relu,
    relu6,
    selu,
    max_pool,
    average_pool,
    pool_to,
    add,
    concat,
    dropout,
    drop_path,
    shift,
    subsample,
  };

  Kind kind = Kind::input;
  std::string name{};  ///< its tensors are NAME.weight and so on
  std::vector<std::size_t> inputs{};
  Shape shape{};  ///< of its output
  Conv conv{};
  Pool pool{};
  double amount = 0;  ///< a probability, or batch norm's epsilon
};

/// A layer's output.
struct Value {
  std::size_t layer = 0;
  Shape shape;
};

struct Output {
  std::size_t layer = 0;
  double weight = 1;  ///< in the loss
};

/// Its methods throw std::invalid_argument if the images are too small for the model.
class Graph {
 public:
  explicit Graph(Shape image) : layers_{{.shape = image}} {}

  [[nodiscard]] Value input() const { return {0, layers_.front().shape}; }
  Value conv(const std::string& name, Value x, Conv conv);
  /// Flattens its input.
  Value linear(const std::string& name, Value x, std::int64_t features, Init init = Init::uniform);
  Value batch_norm(const std::string& name, Value x, Init scale = Init::he, double epsilon = 1e-5);
  Value relu(Value x) { return like(x, Layer::Kind::relu); }
  Value relu6(Value x) { return like(x, Layer::Kind::relu6); }
  Value selu(Value x) { return like(x, Layer::Kind::selu); }
  Value max_pool(Value x, Pool pool) { return pooled(x, Layer::Kind::max_pool, pool); }
  /// Padding does not count in the average.
  Value average_pool(Value x, Pool pool) { return pooled(x, Layer::Kind::average_pool, pool); }
  /// Averages down to `side` by `side`.
  Value pool_to(Value x, std::int64_t side);
  Value add(Value a, Value b);
  Value concat(const std::vector<Value>& parts);
  Value dropout(Value x, double probability) { return like(x, Layer::Kind::dropout, probability); }
  /// Zeroes whole samples, with a probability that grows from 0 to this over the run.
  Value drop_path(Value x, double probability) { return like(x, Layer::Kind::drop_path, probability); }
  /// Moves the image one pixel up and to the left.
  Value shift(Value x) { return like(x, Layer::Kind::shift); }
  /// Takes every other pixel, and pads with zeros to `channels`.
  Value subsample(Value x, std::int64_t channels);

  /// The model's answer. It must come from a linear layer.
  void output(Value logits) { outputs_.insert(outputs_.begin(), {logits.layer, 1}); }
  /// Another answer, for training only.
  void auxiliary(Value logits, double weight) { outputs_.push_back({logits.layer, weight}); }

  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }

 private:
  Value append(Layer layer);
  Value like(Value x, Layer::Kind kind, double amount = 0);
  Value pooled(Value x, Layer::Kind kind, Pool pool);

  std::vector<Layer> layers_;
  std::vector<Output> outputs_;
};

}  // namespace yoke::trainer
