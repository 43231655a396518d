#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "yoke/world.hpp"

namespace yoke {

struct Checkpoint {
  std::int64_t step = 0;
  std::string state;    ///< This is a JSON object; save() adds "format" and "step" to it.
  std::string tensors;  ///< These are the bytes of a safetensors file.
};

/// The metrics of one training step. Epochs count from 0, and `rate` is the learning rate.
struct StepRecord {
  std::int64_t step = 0, epoch = 0, samples_seen = 0;
  double rate = 0, loss = 0;
};

/// The result of a validation. `loss` is the mean over the samples.
struct Score {
  std::int64_t correct = 0, total = 0;
  double loss = 0;
};

/// Manages the checkpoints, metrics and other files of a run. Rank 0 does the I/O for all ranks,
/// and an error there ends the job with one message.
class RunFolder {
 public:
  static constexpr auto model_file = "model.safetensors";
  static constexpr auto summary_file = "summary.json";

  /// Returns "runs/JOB-HASH", where HASH depends on `settings`, so a requeued job finds the same
  /// folder. In a job array, JOB is "ID_INDEX". Outside a job, the time replaces it.
  static std::filesystem::path default_path(std::string_view settings);

  /// Collective. All ranks use rank 0's `path`. Unless `read_only` is set, it creates the folder
  /// and locks it against a second writer.
  RunFolder(World& world, const std::filesystem::path& path, bool read_only = false);
  ~RunFolder();

  [[nodiscard]] const std::filesystem::path& path() const;

  // The following calls are collective.

  /// Returns whether `file` exists in the folder.
  bool holds(const std::string& file);
  /// Returns whether the folder has the summary and the model of a run that finished at this
  /// training step.
  bool is_done_at(std::int64_t step);
  /// Returns the newest intact checkpoint, if there is one. Damaged checkpoints are named on
  /// standard error.
  std::optional<Checkpoint> load();
  /// Saves the checkpoint that `make` returns on rank 0. It is written in the background unless
  /// `wait` is set. The last three checkpoints are kept, and so is that of `best_step`.
  void save(const std::function<Checkpoint()>& make, bool wait, std::int64_t best_step = -1);
  /// Replaces a file atomically. `content` is called on rank 0.
  void write(const std::string& file, const std::function<std::string()>& content);
  /// Opens metrics.jsonl. The lines after `step` are dropped, because those training steps will be
  /// repeated.
  void open_metrics(std::int64_t step);

  // The following calls are not collective.

  void add_step(const StepRecord& step);
  /// Adds a validation score to the metrics of the last training step.
  void add_score(const Score& score);
  /// Adds any other result of a validation there. Only the first of each name is kept.
  void add_metric(const std::string& name, double value);
  /// Writes the metrics. Throws if that fails, if a background save has failed, or if the folder
  /// was removed or taken over. After that last error, saves go to a new folder that it names.
  void flush();

  /// Returns how long the last finished save took, on rank 0. It is zero until a save has finished.
  [[nodiscard]] std::chrono::duration<double> save_time() const;
  [[nodiscard]] std::chrono::duration<double> time_since_save() const;

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

}  // namespace yoke
