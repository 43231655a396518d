#include "yoke/run_folder.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "runtime/folder/checkpoints.hpp"
#include "runtime/folder/lock.hpp"
#include "runtime/folder/metrics.hpp"

namespace yoke {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

struct RunFolder::Files {
  Files(World& joined, fs::path agreed, bool only_read)
      : world(joined), path(std::move(agreed)), read_only(only_read) {}

  void on_rank_0(const std::function<void()>& work) {
    world.together([&] {
      if (world.rank() == 0) work();
    });
  }

  bool ask_rank_0(const std::function<bool()>& question) {
    bool yes = false;
    on_rank_0([&] { yes = question(); });
    return !world.broadcast(yes ? "yes" : "").empty();
  }

  World& world;
  fs::path path;
  bool read_only;
  Progress progress = [this] { world.progress(); };
  std::optional<folder::Lock> lock;
  folder::Checkpoints checkpoints{path / "checkpoints", progress};
  std::optional<folder::Metrics> metrics;
  Clock::time_point saved_at = Clock::now();
};

fs::path RunFolder::default_path(std::string_view settings) {
  std::array<char, 32> now{};
  const auto time = std::time(nullptr);
  std::tm local{};
  std::string id(now.data(), std::strftime(now.data(), now.size(), "%Y%m%d-%H%M%S", localtime_r(&time, &local)));
  for (const char* name : {"SLURM_JOB_ID", "YOKE_RUN_ID"}) {
    if (const char* value = std::getenv(name)) id = value;
  }
  return fmt::format("runs/{}-{}", id, folder::checksum(settings));
}

RunFolder::RunFolder(World& world, const fs::path& path, bool read_only)
    : files_(std::make_unique<Files>(world, world.broadcast(path), read_only)) {
  if (!read_only) files_->on_rank_0([&] { files_->lock.emplace(files_->path, files_->progress); });
}

RunFolder::~RunFolder() = default;

const fs::path& RunFolder::path() const { return files_->path; }

bool RunFolder::holds(const std::string& file) {
  return files_->ask_rank_0([&] { return fs::exists(path() / file); });
}

bool RunFolder::is_done_at(std::int64_t step) {
  return files_->ask_rank_0([&] {
    auto summary = nlohmann::json::parse(std::ifstream(path() / summary_file), nullptr, false);
    return summary.is_object() && summary["status"] == "done" && summary["steps"] == step &&
           fs::exists(path() / model_file);
  });
}

std::optional<Checkpoint> RunFolder::load() {
  auto& world = files_->world;
  Checkpoint checkpoint;
  files_->on_rank_0([&] {
    std::vector<std::string> notes;
    checkpoint = files_->checkpoints.load(notes, !files_->read_only).value_or(Checkpoint{});
    for (const auto& note : notes) world.say(note);
  });
  world.host().broadcast(&checkpoint.step, sizeof checkpoint.step, 0, nullptr);
  checkpoint.state = world.broadcast(std::move(checkpoint.state));
  checkpoint.tensors = world.broadcast(std::move(checkpoint.tensors));
  return checkpoint.state.empty() ? std::nullopt : std::optional(std::move(checkpoint));
}

void RunFolder::save(const std::function<Checkpoint()>& make, bool wait, std::int64_t best_step) {
  files_->on_rank_0([&] {
    files_->checkpoints.save(make(), best_step, files_->metrics ? files_->metrics->path() : fs::path());
    files_->checkpoints.check(wait);
  });
  files_->saved_at = Clock::now();
}

void RunFolder::write(const std::string& file, const std::function<std::string()>& content) {
  files_->on_rank_0([&] { write_atomically(path() / file, content(), files_->progress); });
}

void RunFolder::open_metrics(std::int64_t step) {
  files_->on_rank_0([&] { files_->metrics.emplace(path() / "metrics.jsonl", step); });
  files_->saved_at = Clock::now();
}

void RunFolder::add_step(const StepRecord& step) {
  if (files_->metrics) files_->metrics->add(step);
}

void RunFolder::add_score(const Score& score) {
  if (files_->metrics) files_->metrics->add_score(score);
}

void RunFolder::flush() {
  if (files_->metrics) files_->metrics->flush();
  files_->checkpoints.check(false);
}

std::chrono::duration<double> RunFolder::save_time() const { return files_->checkpoints.save_time(); }
std::chrono::duration<double> RunFolder::time_since_save() const { return Clock::now() - files_->saved_at; }

}  // namespace yoke
