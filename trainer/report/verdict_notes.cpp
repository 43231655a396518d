#include "trainer/report/verdict_notes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace yoke::trainer {
namespace {

std::string describe_speeds(const RunState& state, const Telemetry& telemetry) {
  constexpr std::size_t most_listed = 8;
  std::vector<double> speeds;
  for (const auto& rank : telemetry.ranks()) speeds.push_back(rank.samples / telemetry.seconds());
  const auto [least, most] = std::ranges::minmax(speeds);
  std::vector<std::string> each;
  for (const double speed : speeds) each.push_back(fmt::format("{:.0f}", speed));
  const auto own = speeds.size() <= most_listed
                       ? join(each, " + ")
                       : fmt::format("{:.0f} to {:.0f} a rank", least, most);
  return fmt::format("speed  {:.0f} img/s ({}); staleness {:.1f} on average, and {} at most",
                     telemetry.samples_per_second(), own, state.staleness.mean(),
                     state.staleness.max);
}

std::string describe_idle_stages(const RunState& state, const Telemetry& telemetry) {
  const auto& settings = state.settings;
  const auto batch = batch_of_a_replica(settings, state.world_size, settings.global_batch);
  const auto micro_batches = (batch + settings.micro_batch - 1) / settings.micro_batch;
  const auto fill = settings.parallel.stages - 1;
  const auto time = mean_time(telemetry.ranks());
  return fmt::format(
      "pipe   the stages are idle {:.0f}% of the time. With {} micro-batch{} a step, {:.0f}% goes "
      "on filling and draining; a larger batch or a smaller --micro-batch lowers that",
      100 * time.waiting / time.total(), micro_batches, micro_batches == 1 ? "" : "es",
      100.0 * fill / static_cast<double>(micro_batches + fill));
}

/// With the same batch on each, twice the GPUs take steps that are no faster, but need fewer.
std::string describe_noise(double scale, std::int64_t global_batch) {
  const double saved = scale / (2 * (scale + static_cast<double>(global_batch)));
  const auto advice = saved < 0.25 ? ". The batch is past it, so more GPUs gain little" : "";
  return fmt::format(
      "noise  the gradient noise scale is about {:.0f} samples: twice the GPUs and the batch would "
      "save at most {:.0f}% of the time to a given accuracy{}",
      scale, 100 * saved, advice);
}

}  // namespace

std::vector<std::string> amend(Verdict& verdict, const RunState& state,
                               const Telemetry& telemetry) {
  const auto& parallel = state.settings.parallel;
  auto& lines = verdict.lines;
  std::vector<std::string> notes;
  if (verdict.cause == "link" && parallel.stages == 1) {
    lines.back() += parallel.strategy == Strategy::local ? ". A larger --sync-every also sends less"
                                                         : ". --strategy local sends far less";
  }
  if (parallel.stages > 1) {
    // Stages wait for each other by design.
    if (lines.back().find("slow at different times") != std::string::npos) {
      lines.back() = "cause  none but the pipeline's idle time";
    }
    notes.push_back(describe_idle_stages(state, telemetry));
  }
  if (parallel.is_async()) notes.push_back(describe_speeds(state, telemetry));
  if (const auto scale = state.noise.samples(); scale && verdict.cause != "too_short") {
    notes.push_back(describe_noise(*scale, state.settings.global_batch));
  }
  return notes;
}

}  // namespace yoke::trainer
