#pragma once

#include "trainer/exported/operators.hpp"
#include "trainer/exported/program.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer::exported {

/// Runs one graph through LibTorch's dispatcher, so autograd and autocast work as in Python.
class Interpreter {
 public:
  /// `graph` must outlive this. Throws std::invalid_argument for an operator that cannot be run,
  /// and c10::Error for an argument that does not fit.
  Interpreter(const Graph& graph, const std::string& torch_version, c10::Device device);

  /// Makes some of the graph's calls.
  void run(Range calls, Stack& slots, const Parameters& parameters, const PassInputs& pass) const;

 private:
  struct Instruction {
    const Call* call = nullptr;
    Operator op;
    Stack constants{};  ///< This has a place for every argument.
    /// These are the arguments that read slots, each with its position.
    std::vector<std::pair<std::size_t, const Argument*>> variables{};
  };

  void bind_arguments(Instruction& instruction) const;
  void execute(const Instruction& instruction, Stack& slots, Context context) const;

  c10::Device device_;
  std::vector<Instruction> instructions_;
};

}  // namespace yoke::trainer::exported
