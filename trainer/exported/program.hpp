#pragma once

// The description of a model that yoke.export writes: two lists of operator calls over one set of
// tensors. Reading it needs no LibTorch. It is a stored format, since run folders keep it.
//
// A forward pass keeps its values in numbered slots. Slot 0 holds the images, and the model's
// tensors follow in their order. The calls' results take the rest.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "trainer/data/shape.hpp"
#include "trainer/graph/model_parts.hpp"
#include "trainer/kernels/calls.hpp"

namespace yoke::trainer::exported {

struct Slot {
  std::size_t index = 0;
  bool operator==(const Slot&) const = default;
};

/// A string also names a dtype, a layout or a memory format, or a number that JSON lacks.
using Item = std::variant<std::monostate, bool, std::int64_t, double, std::string, Slot>;

struct Argument {
  std::vector<Item> items{};  ///< There is exactly one, unless this is a list.
  bool is_list = false;

  [[nodiscard]] bool reads_slots() const;
};

struct Call {
  /// This is the dispatcher's name, such as "aten::add.Tensor", or arithmetic on two sizes, such as
  /// "size::mul".
  std::string op;
  std::map<std::string, Argument> arguments{};
  std::vector<Slot> results{};   ///< Each tensor of a list that it returns has a slot of its own.
  std::vector<Slot> releases{};  ///< No later call reads these.
  bool no_grad = false, no_autocast = false;

  // fuse() sets these, and no file holds them.
  bool fusable = false;        ///< A fused kernel may compute it, which can change its strides.
  std::optional<Slot> skip{};  ///< This is added to the result, before the activation.
  kernels::Activation activation = kernels::Activation::none;

  /// Returns a slot for each time that the call reads one.
  [[nodiscard]] std::vector<Slot> inputs() const;
};

struct Graph {
  std::vector<Call> calls;
  std::vector<Slot> outputs;
  std::size_t slots = 0;
};

struct TensorSpec {
  std::string key;                 ///< This is its name among the file's tensors.
  std::vector<std::string> names;  ///< These are its names in the state dict.
  TensorRole role = TensorRole::fixed;
};

struct Program {
  std::string torch_version;
  Shape image;
  std::int64_t classes = 0;
  std::vector<double> mean, std;  ///< They are empty unless the user gave them.
  bool channels_last = false;     ///< Its results do not depend on the tensors' strides.
  std::vector<TensorSpec> tensors;
  std::vector<Head> heads;
  Graph training, evaluation;
};

/// Frees each value after the last call that reads it, or at once if none does.
void plan_releases(Graph& graph);

/// Throws std::invalid_argument unless every slot is filled before it is read.
Program parse_program(std::string_view text);

}  // namespace yoke::trainer::exported
