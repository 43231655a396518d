#include "trainer/run/run_files.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// A requeued job keeps its id, and so finds its folder again.
std::string default_folder(const Flags& flags) {
  std::array<char, 32> now{};
  const auto time = std::time(nullptr);
  std::tm local{};
  std::string id(now.data(), std::strftime(now.data(), now.size(), "%Y%m%d-%H%M%S", localtime_r(&time, &local)));
  for (const char* name : {"SLURM_JOB_ID", "YOKE_RUN_ID"}) {
    if (const char* value = std::getenv(name)) id = value;
  }
  const auto settings = nlohmann::json(run_flags(flags)).dump();
  return fmt::format("runs/{}-{:08x}", id,
                     crc32_z(0, reinterpret_cast<const Bytef*>(settings.data()), settings.size()));
}

}  // namespace

RunFiles::RunFiles(World& world, const Options& options, bool read_only)
    : world_(world),
      folder_(world.broadcast(options.out.empty() ? default_folder(options.flags) : options.out)),
      read_only_(read_only),
      progress_([&world] { world.progress(); }),
      checkpoints_(folder_ / "checkpoints", progress_) {
  if (!read_only) on_rank_0([&] { lock_.emplace(folder_, progress_); });
}

void RunFiles::on_rank_0(const std::function<void()>& work) {
  world_.together([&] {
    if (world_.rank() == 0) work();
  });
}

std::optional<Checkpoint> RunFiles::load(Console& console) {
  Checkpoint checkpoint;
  on_rank_0([&] {
    std::vector<std::string> notes;
    checkpoint = checkpoints_.load(notes, !read_only_).value_or(Checkpoint{});
    for (const auto& note : notes) console.warn(note);
    if (checkpoint.state.empty() && !read_only_ && fs::exists(folder_ / model_file)) {
      throw std::invalid_argument(
          fmt::format("{0} holds a trained model and no checkpoint to go on from. Choose another folder with --out; to "
                      "start from its weights, add --init {0}/{1}",
                      folder_.string(), model_file));
    }
  });
  checkpoint.state = world_.broadcast(std::move(checkpoint.state));
  checkpoint.tensors = world_.broadcast(std::move(checkpoint.tensors));
  return checkpoint.state.empty() ? std::nullopt : std::optional(std::move(checkpoint));
}

bool RunFiles::is_done_at(std::int64_t step) {
  bool done = false;
  on_rank_0([&] {
    auto summary = nlohmann::json::parse(std::ifstream(folder_ / summary_file), nullptr, false);
    done = summary.is_object() && summary["status"] == "done" && summary["steps"] == step &&
           fs::exists(folder_ / model_file);
  });
  return !world_.broadcast(done ? "done" : "").empty();
}

void RunFiles::open_metrics(std::int64_t step) {
  on_rank_0([&] { metrics_.emplace(folder_ / "metrics.jsonl", step); });
}

void RunFiles::save(const RunState& state, const std::function<std::string()>& tensors, bool wait) {
  on_rank_0([&] {
    checkpoints_.save({state.step, to_text(state), tensors()}, state.best_step,
                      metrics_ ? metrics_->path() : fs::path());
    checkpoints_.check(wait);
  });
}

void RunFiles::write(const std::string& name, const std::function<std::string()>& content) {
  on_rank_0([&] { write_atomically(folder_ / name, content(), progress_); });
}

}  // namespace yoke::trainer
