#include "trainer/report/console.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "base/text.hpp"
#include "runtime/training/sharding.hpp"
#include "trainer/cli/parallelism.hpp"

namespace yoke::trainer {
namespace {

std::string bar(std::int64_t done, std::int64_t total) {
  constexpr std::int64_t width = 16;
  return fmt::format("[{:{}}]", std::string(width * done / total, '='), width);
}

}  // namespace

Console::Console(World& world, bool quiet)
    : world_(world),
      quiet_(quiet),
      terminal_(std::getenv("YOKE_TERMINAL") != nullptr || isatty(STDOUT_FILENO) != 0) {}

void Console::print(const std::string& line, bool is_bar) {
  if (world_.rank() != 0 || quiet_) return;
  // srun passes on only whole lines, so a bar is redrawn by moving up over it.
  if (bar_is_last_) std::cout << "\033[A\033[2K";
  std::cout << line << std::endl;
  bar_is_last_ = is_bar;
  last_line_ = std::chrono::steady_clock::now();
}

void Console::say(const std::string& line) { print(line, false); }

void Console::warn(const std::string& line) {
  if (world_.rank() == 0) std::cerr << "trainer: " + line + '\n';
  bar_is_last_ = false;
}

void Console::show_progress(const RunState& state, std::int64_t epoch_size, double learning_rate,
                            const std::string& pace) {
  const auto next_line = last_line_ + std::chrono::seconds(10);
  if (!terminal_ && std::chrono::steady_clock::now() < next_line) return;
  const auto& train = state.train;
  const auto place =
      terminal_ ? bar(train.position, epoch_size) : fmt::format(" step {} ", train.step);
  print(fmt::format("epoch {}/{} {} {:3}%  loss {:.3f}  lr {:.2g}  {}", train.epoch + 1,
                    state.settings.epochs, place, 100 * train.position / epoch_size,
                    train.mean_loss().value_or(0), learning_rate, pace),
        terminal_);
}

void Console::show_staging(const std::string& folder, std::int64_t done, std::int64_t total) {
  if (total == 0) return say("stage  the copy in " + folder + " is up to date");
  const auto next_line = last_line_ + std::chrono::milliseconds(terminal_ ? 200 : 10'000);
  if (done < total && std::chrono::steady_clock::now() < next_line) return;
  print(fmt::format("stage  {} {:3}% of {:.1f} MB, to {}", bar(done, total), 100 * done / total,
                    static_cast<double>(total) / 1e6, folder),
        terminal_ && done < total);
}

void Console::show_placement(Precision precision) {
  constexpr int most_listed = 16;
  const int ranks = world_.size();
  say(fmt::format("world  {} on {} over {}, in {}", counted(ranks, "rank"),
                  world_.cuda_device() ? "GPUs" : "CPUs", world_.device().backend(),
                  name_of(precision)));
  for (int rank = 0; rank < std::min(ranks, most_listed); ++rank) {
    say(fmt::format("       rank {}: {}", rank, describe(world_.members()[rank])));
  }
  if (ranks > most_listed) {
    say(fmt::format("       and {} more, listed in summary.json", ranks - most_listed));
  }
}

void Console::show_data(const Dataset& data) {
  const auto& [channels, height, width] = data.shape;
  say(fmt::format("data   {} ({}): {} to train, {} to validate, {}x{}x{}, {} classes", data.path,
                  data.kind, data.train.size(), data.eval.size(), channels, height, width,
                  data.classes.size()));
}

void Console::show_recipe(const Settings& settings, const Preprocessing& preprocessing) {
  say(fmt::format("recipe {} of {}, weight decay {:g}, label smoothing {:g}, augmentation {}{}",
                  counted(settings.epochs, "epoch"), name_of(settings.optimizer),
                  settings.weight_decay, settings.label_smoothing, name_of(settings.augment),
                  settings.balanced_classes ? ", balanced class weights" : ""));
  say(fmt::format("       pixels are normalised with mean {:.3g} and std {:.3g}",
                  fmt::join(preprocessing.mean, ","), fmt::join(preprocessing.std, ",")));
}

void Console::show_kernels(const KernelChoice& choice) {
  const auto names = choice.fused.empty() ? "" : "; kernels: " + join(choice.fused, ", ");
  say(fmt::format("fused  {} of {} layers{}", choice.fused_layers,
                  choice.fused_layers + choice.library_layers, names));
}

void Console::show_arithmetic(const Settings& settings, std::int64_t epoch_size,
                              const std::string& batch_reason) {
  const auto global = settings.global_batch;
  auto batch = "batch  " + describe_batch(global, world_.size());
  if (settings.micro_batch < batch_of_a_replica(settings, world_.size(), epoch_size)) {
    batch += fmt::format(", accumulated over micro-batches of {}", settings.micro_batch);
  }
  say(fmt::format("{}; {} per epoch", batch, counted((epoch_size + global - 1) / global, "step")));
  if (!batch_reason.empty()) say("       " + batch_reason);

  const auto& schedule = settings.schedule;
  auto rate =
      describe_rate(settings.lr, settings.lr_scaling, batch_of_an_update(settings, world_.size()),
                    settings.lr_batch, schedule, epoch_size);
  rate += fmt::format("; {}, {}", name_of(schedule.decay), name_of(settings.optimizer));
  if (settings.max_gradient_norm > 0) {
    rate += fmt::format(", gradients clipped to {:g}", settings.max_gradient_norm);
  }
  say("rate   " + rate);
  if (const auto sharing = describe(settings.parallel); !sharing.empty()) say("share  " + sharing);
}

void Console::show_resumption(const RunState& stored, const Resumption& flags) {
  say(fmt::format("resume from step {}", stored.train.step));
  if (stored.world_size != world_.size() && !flags.new_batch) {
    say("       " + training::describe_resize(world_.size(), stored.world_size,
                                              stored.settings.global_batch,
                                              !flags.new_learning_rate));
  }
  for (const auto& change : flags.changes) say("       now " + change);
}

std::string describe(const Score& score) {
  const auto total = static_cast<double>(std::max<std::int64_t>(score.total, 1));
  const double percent = 100.0 * static_cast<double>(score.correct) / total;
  return fmt::format("{:.2f}% ({} of {})", percent, score.correct, score.total);
}

}  // namespace yoke::trainer
