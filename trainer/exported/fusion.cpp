// An exported graph may write to a tensor in place, and that shows in its views too. A merged call
// writes to nothing, so only tensors that nothing else can see may vanish in one.

#include "trainer/exported/fusion.hpp"

#include <set>

namespace yoke::trainer::exported {
namespace {

using kernels::Activation;

bool is_plain(const Call& call) {
  return !call.no_grad && !call.no_autocast && call.results.size() == 1;
}

/// Returns `fallback` for an argument that is left out, and nothing for one of another kind.
template <class T>
std::optional<T> given_as(const Call& call, const std::string& name,
                          std::optional<T> fallback = {}) {
  const auto found = call.arguments.find(name);
  if (found == call.arguments.end()) return fallback;
  if (found->second.is_list) return std::nullopt;
  const auto* value = std::get_if<T>(&found->second.items.front());
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

bool is_number(const Call& call, const std::string& name, std::int64_t number) {
  return given_as<std::int64_t>(call, name) == number ||
         given_as<double>(call, name) == static_cast<double>(number);
}

Activation activation_called(const Call& call) {
  const auto is = [&](const std::string& op) { return call.op == op || call.op == op + "_"; };
  if (is("aten::relu")) return Activation::relu;
  if (is("aten::selu")) return Activation::selu;
  const bool clamps = is_number(call, "min_val", 0) && is_number(call, "max_val", 6);
  return is("aten::relu6") || (is("aten::hardtanh") && clamps) ? Activation::relu6
                                                               : Activation::none;
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : readers_(graph.slots), is_private_(graph.slots) {
    for (const auto output : graph.outputs) ++readers_[output.index];
    for (const auto& call : graph.calls) {
      for (const auto input : call.inputs()) ++readers_[input.index];
    }
  }

  void append(Call call) {
    static const std::set<std::string> heads{"aten::batch_norm", "aten::conv2d", "aten::linear",
                                             "aten::max_pool2d"};
    if (!calls.empty() && is_plain(call) && merge(calls.back(), call)) {
      calls.back().results = call.results;
      return;
    }
    call.fusable = is_plain(call) && heads.contains(call.op);
    if (call.fusable) is_private_[call.results[0].index] = readers_[call.results[0].index] == 1;
    calls.push_back(std::move(call));
  }

  std::vector<Call> calls;

 private:
  bool merge(Call& head, const Call& next) const {
    if (!head.fusable || head.activation != Activation::none) return false;
    const auto result = head.results[0];
    if (readers_[result.index] != 1) return false;
    const bool is_norm = head.op == "aten::batch_norm";
    if (is_norm && !head.skip) {
      head.skip = other_addend(next, result);
      if (head.skip) return true;
    }
    const auto activation = activation_called(next);
    // A kernel that keeps its output would forbid a later write to it, which ReLU6 allows.
    const bool keeps_output = !is_norm || head.skip;
    const bool follows = is_norm || given_as<Slot>(head, "bias");
    if (!follows || given_as<Slot>(next, "self") != result ||
        (activation == Activation::relu6 && keeps_output)) {
      return false;
    }
    head.activation = activation;
    return activation != Activation::none;
  }

  [[nodiscard]] std::optional<Slot> other_addend(const Call& add, Slot one) const {
    const bool in_place = add.op == "aten::add_.Tensor";
    const auto self = given_as<Slot>(add, "self");
    const auto other = given_as<Slot>(add, "other");
    const bool is_sum = (in_place || add.op == "aten::add.Tensor") && self && other &&
                        (!add.arguments.contains("alpha") || is_number(add, "alpha", 1));
    if (!is_sum || (in_place && !is_private_[self->index])) return std::nullopt;
    if (self == one) return other;
    return other == one ? self : std::nullopt;
  }

  std::vector<int> readers_;
  std::vector<bool> is_private_;  ///< The slot holds a new tensor, which a single call reads.
};

}  // namespace

Graph fuse(Graph graph) {
  Fuser fuser(graph);
  for (auto& call : graph.calls) fuser.append(std::move(call));
  graph.calls = std::move(fuser.calls);
  plan_releases(graph);
  return graph;
}

}  // namespace yoke::trainer::exported
