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
  std::string state;    ///< a JSON object; "format" and "step" are added to it
  std::string tensors;  ///< safetensors
};

struct StepRecord {
  std::int64_t step = 0, epoch = 0, samples_seen = 0;  ///< epochs count from 0
  double rate = 0, loss = 0;
};

struct Score {
  std::int64_t correct = 0, total = 0;
  double loss = 0;  ///< the mean
};

/// The files of a run. Rank 0 does the work for all, and its errors end the job with one message.
class RunFolder {
 public:
  static constexpr auto model_file = "model.safetensors";
  static constexpr auto summary_file = "summary.json";

  /// "runs/JOB-HASH", which a requeued job finds again. Outside a job the time stands in for JOB.
  static std::filesystem::path default_path(std::string_view settings);

  /// Collective, with rank 0's `path`. Unless it is only to be read, makes the folder and refuses a second writer.
  RunFolder(World& world, const std::filesystem::path& path, bool read_only = false);
  ~RunFolder();

  [[nodiscard]] const std::filesystem::path& path() const;

  // Collective:

  bool holds(const std::string& file);
  /// Whether the summary and the model are those of a run that was done at this step.
  bool is_done_at(std::int64_t step);
  /// The newest whole checkpoint, if there is one. Damaged ones are named.
  std::optional<Checkpoint> load();
  /// `make` is called on rank 0. The writing goes on in the background unless `wait`. The last three checkpoints are
  /// kept, and that of `best_step`.
  void save(const std::function<Checkpoint()>& make, bool wait, std::int64_t best_step = -1);
  /// Replaces a file whole. `content` is called on rank 0.
  void write(const std::string& file, const std::function<std::string()>& content);
  /// Keeps the lines of metrics.jsonl up to `step`, as the later ones will be made again.
  void open_metrics(std::int64_t step);

  // Not collective:

  void add_step(const StepRecord& step);
  /// To the last step.
  void add_score(const Score& score);
  /// Writes the metrics. Throws if that fails, or a save in the background has.
  void flush();

  /// How long the last finished save took, on rank 0.
  [[nodiscard]] std::chrono::duration<double> save_time() const;
  [[nodiscard]] std::chrono::duration<double> time_since_save() const;

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

}  // namespace yoke
