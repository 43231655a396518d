#include <algorithm>
#include <set>

#include "tests/unit/catch.hpp"
#include "trainer/graph/plan.hpp"
#include "trainer/models/model.hpp"

namespace yoke::trainer {
namespace {

const Instruction& instruction_of(const Plan& plan, Value value) {
  const auto found = std::ranges::find(plan.instructions, value.layer, &Instruction::layer);
  REQUIRE(found != plan.instructions.end());
  return *found;
}

}  // namespace

TEST_CASE("a layer works in place only on a value that nothing else reads") {
  LayerGraph graph({3, 8, 8});
  const auto on_images = graph.relu(graph.input());
  const auto alone = graph.relu(graph.conv("a", on_images, {4}));  // With no bias, it is no chain.
  const auto shared = graph.conv("b", alone, {4});
  const auto beside_add = graph.relu(shared);
  const auto on_saved = graph.add(beside_add, shared);  // ReLU's backward pass needs its output.
  graph.output(graph.linear("fc", on_saved, 2));
  const auto plan = lower(graph, Mode::training);
  CHECK(instruction_of(plan, alone).in_place);
  for (const auto value : {on_images, beside_add, on_saved}) {
    CHECK_FALSE(instruction_of(plan, value).in_place);
  }
}

TEST_CASE("no layer writes over an output") {
  LayerGraph graph({3, 8, 8});
  const auto early = graph.linear("early", graph.input(), 2);
  graph.auxiliary(early, 0.5);
  const auto activation = graph.relu(early);
  graph.output(graph.linear("fc", activation, 2));
  CHECK_FALSE(instruction_of(lower(graph, Mode::training), activation).in_place);
  // The auxiliary head is no output of inference.
  CHECK(instruction_of(lower(graph, Mode::inference), early).last == activation.layer);
}

TEST_CASE("a chain ends where something else reads a value, or another layer comes between") {
  using kernels::Activation;
  LayerGraph graph({4, 8, 8});
  const auto biased = graph.conv("a", graph.input(), {.channels = 4, .bias = true});
  const auto pooled = graph.selu(graph.max_pool(biased, {}));
  const auto first = graph.batch_norm("first", pooled);
  const auto second = graph.batch_norm("second", pooled);
  const auto sum = graph.relu6(graph.add(first, second));
  const auto read_twice = graph.batch_norm("third", sum);
  const auto doubled = graph.batch_norm("fourth", graph.add(graph.relu(read_twice), read_twice));
  graph.output(graph.linear("fc", graph.add(doubled, doubled), 2));
  const auto plan = lower(graph, Mode::training);

  const auto& bias = instruction_of(plan, biased);
  CHECK((bias.last == pooled.layer && bias.pooling && bias.activation == Activation::selu));
  const auto& norm = instruction_of(plan, second);
  CHECK(
      (norm.last == sum.layer && norm.skip == first.layer && norm.activation == Activation::relu6));
  for (const auto alone : {first, read_twice, doubled}) {
    CHECK(instruction_of(plan, alone).last == alone.layer);
  }
}

TEST_CASE("a plan reads only live values, and keeps only its outputs") {
  const std::string name = GENERATE("mlp", "sepcnn", "resnet20", "resnet18", "resnet50",
                                    "mobilenetv2", "googlenet", "darts");
  const auto mode = GENERATE(Mode::training, Mode::inference);
  LayerGraph graph({3, 64, 64});
  find_model(name).build(graph, 10);
  const auto plan = lower(graph, mode);
  std::set<std::size_t> live{0};
  for (const auto& [layer, last, skip, pooling, activation, in_place, releases] :
       plan.instructions) {
    auto inputs = graph.layers()[layer].inputs;
    if (skip) inputs.push_back(*skip);
    for (const auto input : inputs) REQUIRE(live.contains(input));
    for (const auto released : releases) REQUIRE(live.erase(released) == 1);
    if (in_place) REQUIRE_FALSE(live.contains(inputs.front()));
    live.insert(last);
    if (mode == Mode::inference) REQUIRE_FALSE(graph.layers()[layer].name.starts_with("aux"));
  }
  std::set<std::size_t> outputs;
  for (const auto& output : plan.outputs) outputs.insert(output.layer);
  CHECK(live == outputs);
  if (mode == Mode::training) CHECK(plan.count_layers() == std::ssize(graph.layers()) - 1);
  CHECK(plan.reads_run_fraction == (name == "darts" && mode == Mode::training));
}

TEST_CASE("sepcnn has the shapes that its description gives") {
  LayerGraph graph({1, 28, 28});
  find_model("sepcnn").build(graph, 10);
  const auto is_selu = [](const Layer& layer) { return is_one_of<Selu>(layer.op); };
  CHECK(std::ranges::count_if(graph.layers(), is_selu) == 7);
  LayerGraph tiny({1, 4, 4});
  CHECK_THROWS_WITH(find_model("sepcnn").build(tiny, 10), contains("4x4 are too small"));
}

}  // namespace yoke::trainer
