#include "trainer/report/bad_files.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/text.hpp"
#include "trainer/data/batch_decoder.hpp"
#include "trainer/data/names.hpp"

namespace yoke::trainer {

BadFiles::BadFiles(World& world, const Dataset& data, Console& console)
    : world_(world), data_(data), console_(console), limit_(data) {}

void BadFiles::add(const BadSamples& found) {
  constexpr std::size_t most_named = 50;
  if (!data_.files) return;
  BadSamples mine;
  for (const auto& [sample, why] : found) {
    if (bad_.contains(sample) || std::ranges::binary_search(data_.removed, sample)) continue;
    mine[sample] = as_text(why);
  }
  for (const auto& text : world_.gather(nlohmann::json(mine).dump())) {
    for (const auto& [sample, why] : nlohmann::json::parse(text).get<BadSamples>()) {
      if (!bad_.emplace(sample, why).second || bad_.size() > most_named) continue;
      console_.warn(fmt::format("skipping {}: {}{}", as_text(data_.files->path(sample)), why,
                                bad_.size() == most_named ? " (any more are not named here)" : ""));
    }
  }
  for (const auto& warning : data_.files->notes().take_warnings(world_)) {
    console_.warn("warning: " + as_text(warning));
  }
}

std::string BadFiles::try_files(const std::vector<std::int64_t>& samples,
                                const std::function<bool()>& interrupted) {
  constexpr std::int64_t at_a_time = 256;
  const auto [first, count] = share(std::ssize(samples), world_.rank(), world_.size());
  BatchDecoder decoder(world_, data_);
  std::string failure;
  for (std::int64_t done = 0; done < count && failure.empty(); done += at_a_time) {
    const auto begin = samples.begin() + first + done;
    failure = decoder.try_files({begin, begin + std::min(at_a_time, count - done)});
    if (failure.empty() && done + at_a_time < count && interrupted()) {
      failure = "the job was told to stop";
    }
  }
  add(decoder.take_bad_files());
  return first_failure(world_, failure);
}

void BadFiles::recheck() {
  const auto& suspects = data_.suspects;
  if (suspects.empty() && data_.removed.empty()) return;
  const auto failure = try_files(suspects, [] { return false; });
  world_.together([&] {
    if (!failure.empty()) throw std::runtime_error(failure);
  });
  console_.say(fmt::format("       of {}: {} repaired, {} removed, {} still bad",
                           counted(suspects.size() + data_.removed.size(), "bad file"),
                           suspects.size() - bad_.size(), data_.removed.size(), bad_.size()));
}

std::string BadFiles::excess_of_run(const std::function<bool()>& interrupted) {
  if (excess().empty()) return {};
  std::vector<std::int64_t> others;
  for (std::int64_t sample = 0; sample < std::ssize(data_.labels); ++sample) {
    if (!bad_.contains(sample)) others.push_back(sample);
  }
  console_.say("       too many files are bad; trying the others, to name them all");
  const auto failure = try_files(others, interrupted);
  if (!failure.empty()) console_.warn("warning: not all files were tried: " + failure);
  return fmt::format(
      "{}. summary.json lists {} as skipped_files. {} them under the same "
      "names, and run the same command again",
      excess(), counted(by_path().size(), "bad file"),
      data_.files->files().has_archives() ? "Repair" : "Remove them, or repair");
}

std::map<std::string, std::string> BadFiles::by_path() const {
  auto paths = data_.damaged;
  for (const auto& [sample, why] : bad_) paths[as_text(data_.files->path(sample))] = why;
  for (const auto sample : data_.removed) {
    paths[as_text(data_.files->path(sample))] = "it was bad, and has been removed";
  }
  return paths;
}

void check_bad_files(World& world, const Dataset& data, const BadSamples& found, Console& console) {
  BadFiles files(world, data, console);
  files.add(found);
  world.together([&] {
    const auto excess = files.excess();
    if (!excess.empty()) throw std::invalid_argument(excess + "; repair or remove them");
  });
}

std::string first_failure(World& world, const std::string& failure) {
  std::int64_t any = failure.empty() ? 0 : 1;
  world.host().all_reduce({&any, 1, DataType::int64}, Reduction::max, nullptr);
  if (any == 0) return {};
  const auto failures = world.gather(failure);
  return *std::ranges::find_if(failures, [](const auto& each) { return !each.empty(); });
}

std::string describe(const Score& score, std::size_t expected) {
  const auto scored = static_cast<std::size_t>(score.total);
  if (scored >= expected) return describe(score);
  return fmt::format("{} with {} skipped", describe(score), counted(expected - scored, "bad file"));
}

}  // namespace yoke::trainer
