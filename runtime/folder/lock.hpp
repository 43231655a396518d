#pragma once

#include <string>
#include <thread>

#include "slurm/step.hpp"
#include "topology/durable.hpp"

namespace yoke::folder {

/// Makes this process the only writer of a folder, which is created if need be. The claim ends with the process,
/// however that ends. Throws std::invalid_argument, naming the other writer, if there is one.
class Lock {
 public:
  explicit Lock(const std::filesystem::path& folder, const Progress& progress = {});
  ~Lock();

 private:
  bool lock();
  [[nodiscard]] std::string read() const;
  bool renew();
  [[noreturn]] void refuse() const;

  std::filesystem::path path_;
  Environment environment_ = current_environment();
  std::string machine_ = slurm::kernel_name();
  Descriptor file_;
  long renewals_ = 0;
  std::jthread renewer_;
};

}  // namespace yoke::folder
