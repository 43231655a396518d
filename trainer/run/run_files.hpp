#pragma once

#include <filesystem>
#include <optional>

#include "trainer/run/console.hpp"
#include "trainer/run/metrics.hpp"
#include "yoke/torch/run_folder.hpp"

namespace yoke::trainer {

/// A run's folder. Every method is collective; rank 0 does the work, and its errors end the job with one message.
class RunFiles {
 public:
  /// Locks the folder, unless it is only to be read.
  RunFiles(World& world, const Options& options, bool read_only);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// The newest whole checkpoint, if there is one.
  std::optional<Checkpoint> load(Console& console);

  /// Whether the summary and the model are those of a run that was done at this step.
  bool is_done_at(std::int64_t step);

  void open_metrics(std::int64_t step);
  /// Not collective. Null except on rank 0.
  Metrics* metrics() { return metrics_ ? &*metrics_ : nullptr; }

  /// `tensors` is called on rank 0. The writing goes on in the background unless `wait`.
  void save(const RunState& state, const std::function<std::string()>& tensors, bool wait);

  /// Not collective. Throws on rank 0 if a save in the background has failed.
  void check_save() { checkpoints_.check(false); }
  [[nodiscard]] std::chrono::duration<double> save_time() const { return checkpoints_.save_time(); }

  void write(const std::string& name, const std::function<std::string()>& content);

  static constexpr auto model_file = "model.safetensors";
  static constexpr auto summary_file = "summary.json";

 private:
  void on_rank_0(const std::function<void()>& work);

  World& world_;
  std::filesystem::path folder_;
  bool read_only_;
  Progress progress_;
  std::optional<FolderLock> lock_;
  Checkpoints checkpoints_;
  std::optional<Metrics> metrics_;
};

}  // namespace yoke::trainer
