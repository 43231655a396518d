#include "runtime/torch/parallel/course.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace yoke::parallel {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Course, model, settings, samples, global_batch, planned_epochs, seed, world_size,
                                   first_rates, step, epoch, position, samples_seen, loss_sum, loss_steps, loss_epoch,
                                   done_epochs)

namespace {

using nlohmann::json;

constexpr auto kind = "data_parallel";

std::string dumped(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

}  // namespace

std::string first_difference(const Listing& mine, const Listing& theirs, const std::string& there) {
  const auto [own, other] = std::ranges::mismatch(mine, theirs);
  const auto lacks = [](const Listing& listing, const std::string& name) {
    return std::ranges::count(listing, name, &Listing::value_type::first) == 0;
  };
  if (own != mine.end() && lacks(theirs, own->first)) return fmt::format("{} is here, and not {}", own->first, there);
  if (other != theirs.end() && lacks(mine, other->first))
    return fmt::format("{} is {}, and not here", other->first, there);
  if (own == mine.end() || other == theirs.end()) return {};
  if (own->first != other->first) return fmt::format("{} comes where {} does {}", own->first, other->first, there);
  return fmt::format("{} is {} here, and {} {}", own->first, own->second, other->second, there);
}

std::string to_text(const Listing& listing) { return dumped(listing); }

Listing parse_listing(const std::string& text) { return json::parse(text); }

void check(const DataParallelOptions& options) {
  const auto require = [](bool holds, const char* name, auto value, const char* takes) {
    if (!holds) throw std::invalid_argument(fmt::format("DataParallel's .{} takes {}, not {}", name, takes, value));
  };
  require(options.samples > 0, "samples", options.samples, "the size of the data");
  require(options.batch > 0, "batch", options.batch, "the batch on one GPU");
  require(options.epochs > 0, "epochs", options.epochs, "a number from 1 up");
  require(options.global_batch >= 0, "global_batch", options.global_batch, "a number of samples, or 0");
  require(options.warmup_epochs.value_or(0) >= 0, "warmup_epochs", options.warmup_epochs.value_or(0),
          "a number from 0 up");
  require(options.checkpoint_steps >= 0, "checkpoint_steps", options.checkpoint_steps, "a number of steps, or 0");
}

Listing list_settings(const DataParallelOptions& options) {
  constexpr std::array scalings{"linear", "sqrt", "none"};
  constexpr auto unset = "the default";
  return {{".batch", std::to_string(options.batch)},
          {".global_batch", options.global_batch > 0 ? std::to_string(options.global_batch) : unset},
          {".scaling", options.scaling ? scalings.at(static_cast<std::size_t>(*options.scaling)) : unset},
          {".warmup_epochs", options.warmup_epochs ? fmt::to_string(*options.warmup_epochs) : unset},
          {".shuffle", fmt::to_string(options.shuffle)},
          {".drop_last", fmt::to_string(options.drop_last)}};
}

Listing list_options(const DataParallelOptions& options) {
  auto listing = list_settings(options);
  listing.insert(listing.end(), {{".samples", std::to_string(options.samples)},
                                 {".epochs", std::to_string(options.epochs)},
                                 {".checkpoint_steps", std::to_string(options.checkpoint_steps)},
                                 {".compress", fmt::to_string(options.compress)},
                                 {".trace", fmt::to_string(options.trace)}});
  return listing;
}

Part part_of(std::int64_t batch, std::int64_t global_batch, int rank, int ranks) {
  const std::int64_t least = global_batch >= 2 * ranks ? 2 : 1;
  const auto takers = static_cast<int>(std::clamp<std::int64_t>(batch / least, 1, ranks));
  if (rank >= takers) return {share(batch, takers - 1, takers), 0};
  const auto range = share(batch, rank, takers);
  return {range, static_cast<double>(range.count) / static_cast<double>(batch)};
}

std::int64_t Course::batch_at(std::int64_t at, bool drop_last) const {
  return samples - at >= global_batch ? global_batch : drop_last ? 0 : samples - at;
}

void Course::add_loss(double loss) {
  if (std::exchange(loss_epoch, epoch) != epoch) std::tie(loss_sum, loss_steps) = std::pair(0.0, 0);
  if (!std::isfinite(loss)) return;  // JSON has no such number
  loss_sum += loss;
  ++loss_steps;
}

Course resume(Course stored, const Course& fresh, const std::string& folder, std::vector<std::string>& notes) {
  auto difference = first_difference(fresh.model, stored.model, "there");
  if (difference.empty() && fresh.samples != stored.samples) {
    difference = fmt::format(".samples is {} here, and {} there", fresh.samples, stored.samples);
  }
  if (!difference.empty()) {
    throw std::invalid_argument(fmt::format("{} holds another run: {}. Choose another folder", folder, difference));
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
    notes.push_back(fmt::format("on {} ranks, not {}: the stored global batch of {} and its rate are kept",
                                fresh.world_size, stored.world_size, stored.global_batch));
  }
  stored.settings = fresh.settings;
  stored.world_size = fresh.world_size;
  stored.first_rates = fresh.first_rates;
  return stored;
}

std::string to_text(const Course& course) {
  json state = course;
  state["kind"] = kind;
  return dumped(state);
}

Course parse_course(const std::string& text, const std::string& folder) {
  const auto state = json::parse(text);
  if (state.value("kind", "") == kind) return state;
  throw std::invalid_argument(folder + " holds a run of another program. Choose another folder");
}

}  // namespace yoke::parallel
