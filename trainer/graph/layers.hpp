#pragma once

// The kinds of layer, each with its own attributes.

#include <cstdint>
#include <variant>

namespace yoke::trainer {

/// Says how a layer's weights are drawn. Biases start at zero.
enum class Init {
  he,       ///< Normal, scaled by the fan-out.
  lecun,    ///< Normal, scaled by the fan-in.
  uniform,  ///< PyTorch's default.
  small,    ///< Normal, with a standard deviation of 0.01.
};

struct Input {};

struct Conv {
  std::int64_t channels = 0;
  std::int64_t kernel = 3;
  std::int64_t stride = 1;
  std::int64_t groups = 1;
  std::int64_t dilation = 1;
  bool padded = true;  ///< With padding, a stride of 1 keeps the size.
  bool bias = false;
  Init init = Init::he;

  /// Returns the side of the square that the dilated kernel covers.
  [[nodiscard]] std::int64_t span() const { return dilation * (kernel - 1) + 1; }
  [[nodiscard]] std::int64_t padding() const { return padded ? span() / 2 : 0; }
};

/// Flattens its input, and has a bias.
struct Linear {
  std::int64_t features = 0;
  Init init = Init::uniform;
};

struct BatchNorm {
  double epsilon = 1e-5;
  double initial_scale = 1;
};

struct Relu {};
struct Relu6 {};
struct Selu {};

struct Window {
  std::int64_t kernel = 2, stride = 2, padding = 0;
  bool ceil_mode = false;
};

struct MaxPool {
  Window window;
};

/// Leaves the padding out of the average.
struct AveragePool {
  Window window;
};

/// Averages down to `side` by `side` pixels.
struct AdaptiveAveragePool {
  std::int64_t side = 1;
};

struct Add {};
struct Concat {};

struct Dropout {
  double probability = 0;
};

/// Zeroes whole samples, with a probability that grows from 0 over the run (stochastic depth).
struct DropPath {
  double final_probability = 0;
};

/// Moves the image one pixel up and to the left.
struct Shift {};

/// Takes every other pixel, and pads with zeros to `channels`.
struct Subsample {
  std::int64_t channels = 0;
};

using Operator =
    std::variant<Input, Conv, Linear, BatchNorm, Relu, Relu6, Selu, MaxPool, AveragePool,
                 AdaptiveAveragePool, Add, Concat, Dropout, DropPath, Shift, Subsample>;

template <class... Kinds>
bool is_one_of(const Operator& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

}  // namespace yoke::trainer
