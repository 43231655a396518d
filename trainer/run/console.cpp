#include "trainer/run/console.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <utility>

namespace yoke::trainer {

Console::Console(const World& world, bool quiet)
    : speaks_(world.rank() == 0),
      quiet_(quiet),
      terminal_(std::getenv("YOKE_TERMINAL") != nullptr || isatty(STDOUT_FILENO) != 0) {}

// srun passes on only whole lines, so a bar is redrawn by moving up over it.
void Console::print(const std::string& line, bool is_bar) {
  if (!speaks_ || quiet_) return;
  std::cout << (std::exchange(bar_is_last_, is_bar) ? "\033[A\033[2K" : "") << line << std::endl;
  last_line_ = std::chrono::steady_clock::now();
}

void Console::say(const std::string& line) { print(line, false); }

void Console::warn(const std::string& line) {
  if (speaks_) std::cerr << "trainer: " + line + '\n';
  bar_is_last_ = false;
}

void Console::show_progress(const RunState& state, std::int64_t epoch_size, double rate, double images_per_second) {
  if (!terminal_ && std::chrono::steady_clock::now() < last_line_ + std::chrono::seconds(10)) return;
  constexpr std::int64_t width = 16;
  const auto bar = fmt::format("[{:{}}]", std::string(width * state.position / epoch_size, '='), width);
  print(
      fmt::format("epoch {}/{} {} {:3}%  loss {:.3f}  lr {:.2g}  {:.0f} img/s", state.epoch + 1, state.settings.epochs,
                  terminal_ ? bar : fmt::format(" step {} ", state.step), 100 * state.position / epoch_size,
                  state.epoch_loss / static_cast<double>(std::max<std::int64_t>(state.epoch_samples, 1)), rate,
                  images_per_second),
      terminal_);
}

void Console::show_placement(const World& world, const std::string& device) {
  constexpr int most_listed = 16;
  say(fmt::format("world  {} rank{} on {}", world.size(), world.size() == 1 ? "" : "s", device));
  for (int rank = 0; rank < std::min(world.size(), most_listed); ++rank) {
    say(fmt::format("       rank {}: {}", rank, describe(world.members()[rank])));
  }
  if (world.size() > most_listed) {
    say(fmt::format("       and {} more, listed in summary.json", world.size() - most_listed));
  }
}

void Console::show_arithmetic(const Settings& settings, int ranks, std::int64_t epoch_size,
                              const std::string& batch_reason) {
  const auto global = settings.global_batch;
  auto batch = "batch  " + describe_batch(global, ranks);
  if (settings.micro_batch < share(global, 0, ranks).count) {
    batch += fmt::format(", accumulated in pieces of {}", settings.micro_batch);
  }
  say(fmt::format("{}; {} steps an epoch", batch, (epoch_size + global - 1) / global));
  if (!batch_reason.empty()) say("       " + batch_reason);

  const auto& schedule = settings.schedule;
  const auto rate = describe_rate(settings.lr, settings.lr_scaling, global, settings.lr_batch, schedule, epoch_size);
  const auto clipping =
      settings.max_gradient_norm > 0 ? fmt::format(", gradients clipped to {:g}", settings.max_gradient_norm) : "";
  say(fmt::format("rate   {}; {}, {}{}", rate, name_of(schedule.decay), name_of(settings.optimizer), clipping));
}

std::string describe(const Score& score) {
  return fmt::format(
      "{:.2f}% ({} of {})",
      100.0 * static_cast<double>(score.correct) / static_cast<double>(std::max<std::int64_t>(score.total, 1)),
      score.correct, score.total);
}

}  // namespace yoke::trainer
