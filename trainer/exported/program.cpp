#include "trainer/exported/program.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <stdexcept>

namespace yoke::trainer::exported {
namespace {

using Json = nlohmann::json;

constexpr int newest_format = 1;

void require(bool holds, std::string_view otherwise) {
  if (!holds) throw std::invalid_argument(fmt::format("it is damaged: {}", otherwise));
}

/// Gives the values of one graph their slots.
class Slots {
 public:
  explicit Slots(const std::vector<TensorSpec>& tensors) {
    define("%images");
    for (const auto& tensor : tensors) define(tensor.key);
  }

  Slot define(const std::string& name) {
    const Slot slot{slots_.size()};
    require(slots_.emplace(name, slot).second, name + " is defined twice");
    return slot;
  }

  [[nodiscard]] Slot find(const std::string& name) const {
    require(slots_.contains(name), name + " is used before it is defined");
    return slots_.at(name);
  }

  [[nodiscard]] std::size_t count() const { return slots_.size(); }

 private:
  std::map<std::string, Slot> slots_;
};

Item parse_item(const Json& item, const Slots& slots) {
  if (item.is_null()) return {};
  if (item.is_boolean()) return item.get<bool>();
  if (item.is_number_integer()) return item.get<std::int64_t>();
  if (item.is_number()) return item.get<double>();
  if (item.is_string()) return item.get<std::string>();
  return slots.find(item.at("value").get<std::string>());
}

Argument parse_argument(const Json& given, const Slots& slots) {
  if (!given.is_array()) return {{parse_item(given, slots)}};
  Argument list{.is_list = true};
  for (const auto& item : given) list.items.push_back(parse_item(item, slots));
  return list;
}

Graph parse_graph(const Json& given, const std::vector<TensorSpec>& tensors) {
  Slots slots(tensors);
  Graph graph;
  for (const auto& each : given.at("calls")) {
    Call call{.op = each.at("operator").get<std::string>(),
              .no_grad = each.value("no_grad", false),
              .no_autocast = each.value("no_autocast", false)};
    for (const auto& argument : each.at("arguments").items()) {
      call.arguments[argument.key()] = parse_argument(argument.value(), slots);
    }
    for (const auto& name : each.at("results")) {
      call.results.push_back(slots.define(name.get<std::string>()));
    }
    graph.calls.push_back(std::move(call));
  }
  for (const auto& name : given.at("outputs")) {
    graph.outputs.push_back(slots.find(name.get<std::string>()));
  }
  graph.slots = slots.count();
  plan_releases(graph);
  return graph;
}

TensorSpec parse_tensor(const Json& given) {
  static const std::map<std::string, TensorRole> roles{{"trained", TensorRole::trained},
                                                       {"fixed", TensorRole::fixed},
                                                       {"statistic", TensorRole::statistic},
                                                       {"counter", TensorRole::counter}};
  TensorSpec tensor;
  given.at("key").get_to(tensor.key);
  given.at("names").get_to(tensor.names);
  const auto role = roles.find(given.at("role").get<std::string>());
  require(role != roles.end(), tensor.key + " has an unknown role");
  tensor.role = role->second;
  require(tensor.role == TensorRole::fixed || !tensor.names.empty(), tensor.key + " has no name");
  return tensor;
}

void check_images(const Program& program) {
  const auto& [channels, height, width] = program.image;
  require((channels == 1 || channels == 3) && std::min(height, width) >= 1 &&
              std::max(height, width) <= 1 << 16,
          "its images have an impossible shape");
  require(program.mean.size() == program.std.size() &&
              (program.mean.empty() || std::ssize(program.mean) == channels) &&
              std::ranges::all_of(program.std, [](double value) { return value > 0; }),
          "its mean and std do not fit its images");
}

void check_tensors_and_heads(const Program& program) {
  std::set<std::string> names;
  for (const auto& tensor : program.tensors) {
    for (const auto& name : tensor.names) require(names.insert(name).second, name + " is repeated");
  }
  require(std::ranges::count(program.tensors, TensorRole::trained, &TensorSpec::role) > 0,
          "it has nothing to train");
  require(program.classes >= 1 && !program.heads.empty() &&
              program.training.outputs.size() == program.heads.size() &&
              program.evaluation.outputs.size() == 1,
          "its outputs do not fit its heads");
  for (const auto& head : program.heads) {
    for (const auto& name : head.tensors) require(names.contains(name), "it lacks " + name);
  }
}

Program parse_object(const Json& given) {
  if (given.at("format").get<int>() > newest_format) {
    throw std::invalid_argument(
        "a later release of yoke wrote it. Upgrade this one, or export the model with it");
  }
  Program program;
  given.at("torch").get_to(program.torch_version);
  given.at("image").at("channels").get_to(program.image.channels);
  given.at("image").at("height").get_to(program.image.height);
  given.at("image").at("width").get_to(program.image.width);
  given.at("classes").get_to(program.classes);
  given.at("mean").get_to(program.mean);
  given.at("std").get_to(program.std);
  given.at("channels_last").get_to(program.channels_last);
  for (const auto& tensor : given.at("tensors")) program.tensors.push_back(parse_tensor(tensor));
  for (const auto& each : given.at("heads")) {
    auto& head = program.heads.emplace_back();
    each.at("tensors").get_to(head.tensors);
    each.at("loss_weight").get_to(head.loss_weight);
  }
  program.training = parse_graph(given.at("training"), program.tensors);
  program.evaluation = parse_graph(given.at("evaluation"), program.tensors);
  return program;
}

}  // namespace

bool Argument::reads_slots() const {
  return std::ranges::any_of(items, [](auto& item) { return std::holds_alternative<Slot>(item); });
}

std::vector<Slot> Call::inputs() const {
  std::vector<Slot> slots;
  for (const auto& [name, argument] : arguments) {
    for (const auto& item : argument.items) {
      if (const auto* slot = std::get_if<Slot>(&item)) slots.push_back(*slot);
    }
  }
  if (skip) slots.push_back(*skip);
  return slots;
}

void plan_releases(Graph& graph) {
  std::vector<bool> read_later(graph.slots);
  for (const auto output : graph.outputs) read_later[output.index] = true;
  for (auto call = graph.calls.rbegin(); call != graph.calls.rend(); ++call) {
    call->releases.clear();
    const auto meet = [&](Slot slot) {
      if (!read_later[slot.index]) call->releases.push_back(slot);
      read_later[slot.index] = true;
    };
    std::ranges::for_each(call->results, meet);
    std::ranges::for_each(call->inputs(), meet);
  }
}

Program parse_program(std::string_view text) {
  try {
    auto program = parse_object(Json::parse(text));
    check_images(program);
    check_tensors_and_heads(program);
    return program;
  } catch (const Json::exception& error) {
    throw std::invalid_argument(fmt::format("it is damaged: {}", error.what()));
  }
}

}  // namespace yoke::trainer::exported
