#pragma once

// The files of a run. Nothing here needs LibTorch, and one rank does it for all. Write errors are thrown as
// std::runtime_error, and name the file and the cause.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace yoke {

/// Called now and then during a long read or write.
using Progress = std::function<void()>;

/// Replaces a file so that a crash leaves either the old one or the new one, whole.
void write_atomically(const std::filesystem::path& path, std::string_view bytes, const Progress& progress = {});

/// Makes this process the only writer of a folder, which is created if need be. The claim ends with the process,
/// however that ends. Throws std::invalid_argument, naming the other writer, if there is one.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder, const Progress& progress = {});
  ~FolderLock();

 private:
  class Lease;
  std::unique_ptr<Lease> lease_;
};

struct Checkpoint {
  std::int64_t step = 0;
  std::string state;    ///< a JSON object; "format" and "step" are added to it
  std::string tensors;  ///< safetensors
};

/// A folder of checkpoints, of which the last three and the best are kept.
class Checkpoints {
 public:
  Checkpoints(std::filesystem::path folder, Progress progress);

  /// The newest that is whole, or nothing if none was ever saved. Damaged ones that are newer each get a line in
  /// `notes`, and are renamed if `set_aside`, which a writer must ask for. Throws std::invalid_argument if all are
  /// damaged, or the newest is of a later format.
  std::optional<Checkpoint> load(std::vector<std::string>& notes, bool set_aside);

  /// Writes in the background, after the save before it. `before` is a file to be made durable first.
  void save(Checkpoint checkpoint, std::int64_t best_step, const std::filesystem::path& before);

  /// Throws what a save threw. With `wait`, only once it is over.
  void check(bool wait);

  /// How long the last finished save took.
  [[nodiscard]] std::chrono::duration<double> save_time() const { return save_time_; }

 private:
  std::filesystem::path folder_;
  Progress progress_;
  std::chrono::duration<double> save_time_{};
  std::future<std::chrono::duration<double>> saving_;
};

}  // namespace yoke
