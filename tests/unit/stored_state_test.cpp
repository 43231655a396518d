// A later release may add keys to state.json, so a key that is missing must not stop a resume.

#include "runtime/torch/data_parallel/stored_state.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "tests/unit/catch.hpp"
#include "trainer/cli/run_state.hpp"

namespace yoke {
namespace {

using Rewrite = std::function<nlohmann::json(const nlohmann::json&)>;

/// Checks that `rewrite` keeps all of a fixture's state, and does without any one of its keys but
/// that which names the `kind` of run.
void check_growth(const std::string& checkpoint, const std::string& kind, const Rewrite& rewrite) {
  auto stored =
      nlohmann::json::parse(read_file(YOKE_FIXTURES "/" + checkpoint + "/state.json").value());
  stored.erase("format");
  // The only differences may be keys that have been added since.
  for (const auto& change : nlohmann::json::diff(stored, rewrite(stored))) {
    INFO(change.dump());
    REQUIRE(change["op"] == "add");
  }
  stored = rewrite(stored);

  auto grown = stored;
  grown["of_a_later_release"] = 1;
  CHECK(rewrite(grown) == stored);

  const auto leaves = stored.flatten();
  for (const auto& leaf : leaves.items()) {
    const nlohmann::json::json_pointer key(leaf.key());
    if (leaf.key() == kind || !stored[key.parent_pointer()].is_object()) continue;
    INFO(leaf.key());
    auto older = stored;
    older[key.parent_pointer()].erase(key.back());
    auto rewritten = rewrite(older);
    rewritten[key] = stored[key];
    CHECK(rewritten == stored);
  }
}

}  // namespace

TEST_CASE("the trainer's stored state can grow") {
  check_growth("run-format-1/checkpoints/step-000000003", "/card", [](const auto& state) {
    return nlohmann::json::parse(to_text(trainer::parse_state(state.dump(), "run")));
  });
}

TEST_CASE("the library's stored state can grow") {
  check_growth("library-run-format-1/checkpoints/step-000000002", "/kind", [](const auto& state) {
    return nlohmann::json::parse(to_text(data_parallel::parse_stored_state(state.dump(), "run")));
  });
}

TEST_CASE("a model card that lacks what the weights need is refused") {
  CHECK_THROWS_WITH(trainer::parse_card(R"({"model": "mlp"})"), contains("damaged"));
  CHECK_THROWS_WITH(trainer::parse_card("[]"), contains("damaged"));
}

}  // namespace yoke
