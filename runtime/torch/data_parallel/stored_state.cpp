#include "runtime/torch/data_parallel/stored_state.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/training/sharding.hpp"
#include "runtime/training/stored_train_state.hpp"

namespace yoke::data_parallel {

YOKE_STORED_MEMBERS(StoredState, model, settings, samples, global_batch, planned_epochs, seed,
                    world_size, first_rates, done_epochs)

namespace {

constexpr auto run_kind = "data_parallel";

bool lacks(const Listing& listing, const std::string& name) {
  return std::ranges::count(listing, name, &Listing::value_type::first) == 0;
}

}  // namespace

std::string first_difference(const Listing& mine, const Listing& theirs, const std::string& there) {
  const auto [own, other] = std::ranges::mismatch(mine, theirs);
  if (own != mine.end() && lacks(theirs, own->first)) {
    return fmt::format("{} is here, and not {}", own->first, there);
  }
  if (other != theirs.end() && lacks(mine, other->first)) {
    return fmt::format("{} is {}, and not here", other->first, there);
  }
  if (own == mine.end() || other == theirs.end()) return {};
  if (own->first != other->first) {
    return fmt::format("{} comes where {} does {}", own->first, other->first, there);
  }
  return fmt::format("{} is {} here, and {} {}", own->first, own->second, other->second, there);
}

std::string to_text(const Listing& listing) { return dumped(nlohmann::json(listing)); }

Listing parse_listing(const std::string& text) { return nlohmann::json::parse(text); }

StoredState resume(StoredState stored, const StoredState& fresh, const std::string& folder,
                   std::vector<std::string>& notes) {
  auto difference = first_difference(fresh.model, stored.model, "there");
  if (difference.empty() && fresh.samples != stored.samples) {
    difference = fmt::format(".samples is {} here, and {} there", fresh.samples, stored.samples);
  }
  if (!difference.empty()) {
    throw std::invalid_argument(
        fmt::format("{} holds another run: {}. Choose another folder", folder, difference));
  }
  bool new_batch = false;
  for (const auto& [name, value] : fresh.settings) {
    const auto was = std::ranges::find(stored.settings, name, &Listing::value_type::first);
    if (was == stored.settings.end() || was->second == value) continue;
    notes.push_back(fmt::format("now {} is {} (was {})", name, value, was->second));
    new_batch |= name.ends_with("batch");
  }
  if (new_batch) {
    stored.global_batch = fresh.global_batch;
    stored.planned_epochs = fresh.planned_epochs;
  } else if (stored.world_size != fresh.world_size) {
    notes.push_back(training::describe_resize(fresh.world_size, stored.world_size,
                                              stored.global_batch, /*keeps_learning_rate=*/true));
  }
  stored.settings = fresh.settings;
  stored.world_size = fresh.world_size;
  stored.first_rates = fresh.first_rates;
  return stored;
}

std::string to_text(const StoredState& state) {
  nlohmann::json object = state;
  object.update(nlohmann::json(state.train));
  object["kind"] = run_kind;
  object["loss_sum"] = state.train.loss_sum;
  object["loss_steps"] = state.train.loss_weight;
  object["loss_epoch"] = state.train.loss_epoch;
  return dumped(object);
}

StoredState parse_stored_state(const std::string& text, const std::string& folder) {
  const auto object = nlohmann::json::parse(text);
  if (object.value("kind", "") != run_kind) {
    throw std::invalid_argument(folder + " holds a run of another program. Choose another folder");
  }
  StoredState state = object;
  state.train = object;
  state.train.loss_sum = object.value("loss_sum", 0.0);
  state.train.loss_weight = object.value("loss_steps", std::int64_t{0});
  state.train.loss_epoch = object.value("loss_epoch", state.train.epoch);
  return state;
}

}  // namespace yoke::data_parallel
