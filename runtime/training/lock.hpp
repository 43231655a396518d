#pragma once

#include <cstdint>
#include <string>
#include <thread>

#include "base/durable.hpp"
#include "slurm/step.hpp"

namespace yoke::training {

/// Makes this process the only writer of a folder, and creates the folder if necessary. The lock
/// ends with the process, even if that is killed. The constructor throws std::invalid_argument,
/// naming the other writer, if there is one.
class Lock {
 public:
  enum class State : std::uint8_t {
    held,
    cleared,  ///< Someone has deleted the lock file, and no other writer has come since.
    lost,     ///< The folder was removed or replaced, or another writer has taken it over.
  };

  explicit Lock(const std::filesystem::path& folder, const Progress& progress = {});
  ~Lock();

  /// Looks at the file system. Any thread may call it.
  [[nodiscard]] State state() const;

 private:
  enum class KernelLock : std::uint8_t { taken, busy, unsupported };

  KernelLock lock();
  [[nodiscard]] std::string read() const;
  [[nodiscard]] bool is_renewed_soon(const std::string& found, const Progress& progress) const;
  bool renew();

  std::filesystem::path path_;
  std::string machine_ = slurm::kernel_name();
  std::string signature_;  ///< The lock file begins with this while it is this process's.
  Descriptor folder_, file_;
  long renewals_ = 0;
  std::jthread renewer_;
};

}  // namespace yoke::training
