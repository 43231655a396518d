#include "yoke/run_folder.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "base/checksum.hpp"
#include "runtime/training/folder_survey.hpp"
#include "runtime/training/folder_writer.hpp"

namespace yoke {

namespace fs = std::filesystem;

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

  /// Runs `work` on rank 0, for all. The first call locks the folder.
  void write(const std::function<void(training::FolderWriter&)>& work) {
    on_rank_0([&] {
      const auto warn = [this](const std::string& line) { world.say("warning: " + line); };
      if (!writer) writer.emplace(path, progress, warn);
      work(*writer);
    });
  }

  [[nodiscard]] training::Metrics* metrics() { return writer ? writer->metrics() : nullptr; }

  World& world;
  fs::path path;
  bool read_only;
  Progress progress = [this] { world.progress(); };
  std::optional<training::FolderWriter> writer;   ///< Only rank 0 has one.
  std::chrono::duration<double> encoding_time{};  ///< That of the last checkpoint.
  std::chrono::steady_clock::time_point saved_at = std::chrono::steady_clock::now();
};

fs::path RunFolder::default_path(std::string_view settings) {
  const auto path_for = [&](const std::string& job) {
    return fmt::format("runs/{}-{}", job, checksum(settings));
  };
  const auto names = training::names_of_job();
  std::error_code error;
  const bool has_older_name = fs::exists(path_for(names.back()), error);
  return path_for(has_older_name ? names.back() : names.front());
}

RunFolder::RunFolder(World& world, const fs::path& path, bool read_only)
    : files_(std::make_unique<Files>(world, world.broadcast(path), read_only)) {
  if (!read_only) files_->write([](auto& /*writer*/) {});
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
    training::Checkpoints checkpoints(path() / training::checkpoints_folder, files_->progress);
    checkpoint = checkpoints.load(notes, !files_->read_only).value_or(Checkpoint{});
    for (const auto& note : notes) world.say(note);
  });
  world.host().broadcast(&checkpoint.step, sizeof checkpoint.step, 0, nullptr);
  checkpoint.state = world.broadcast(std::move(checkpoint.state));
  checkpoint.tensors = world.broadcast(std::move(checkpoint.tensors));
  return checkpoint.state.empty() ? std::nullopt : std::optional(std::move(checkpoint));
}

void RunFolder::save(const std::function<Checkpoint()>& make, bool wait, std::int64_t best_step) {
  files_->write([&](auto& writer) {
    const auto start = std::chrono::steady_clock::now();
    auto checkpoint = make();
    files_->encoding_time = std::chrono::steady_clock::now() - start;
    writer.save(std::move(checkpoint), best_step, wait);
  });
  files_->saved_at = std::chrono::steady_clock::now();
}

void RunFolder::write(const std::string& file, const std::function<std::string()>& content) {
  files_->on_rank_0([&] {
    if (files_->writer) return files_->writer->write(file, content());
    write_atomically(path() / file, content(), files_->progress);
  });
}

void RunFolder::open_metrics(std::int64_t step) {
  files_->write([&](auto& writer) { writer.open_metrics(step); });
  files_->saved_at = std::chrono::steady_clock::now();
}

void RunFolder::add_step(const StepRecord& step) {
  if (auto* metrics = files_->metrics()) metrics->add(step);
}

void RunFolder::add_score(const Score& score) {
  if (auto* metrics = files_->metrics()) metrics->add_score(score);
  flush();
}

void RunFolder::add_metric(const std::string& name, double value) {
  if (auto* metrics = files_->metrics()) metrics->add_metric(name, value);
}

void RunFolder::flush() {
  if (files_->writer) files_->writer->flush();
}

std::chrono::duration<double> RunFolder::save_time() const {
  if (!files_->writer) return {};
  const auto writing = files_->writer->save_time();
  return writing.count() > 0 ? files_->encoding_time + writing : writing;
}
std::chrono::duration<double> RunFolder::time_since_save() const {
  return std::chrono::steady_clock::now() - files_->saved_at;
}

}  // namespace yoke
