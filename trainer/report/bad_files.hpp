#pragma once

#include <functional>

#include "trainer/data/bad_file_limit.hpp"
#include "trainer/report/console.hpp"

namespace yoke::trainer {

/// The account of the image files that cannot be used. It is the same on all ranks, and its calls
/// are collective unless they are const.
class BadFiles {
 public:
  BadFiles(World& world, const Dataset& data, Console& console);

  /// Adds and names the new ones among those that any rank has `found`. It also warns of files
  /// whose pixels may surprise.
  void add(const BadSamples& found);

  /// Reads again those that an earlier start found bad, and says what has become of them.
  void recheck();

  /// Returns why the job cannot go on with so many, or "".
  std::string excess() { return limit_.excess(bad_); }
  /// Does the same for a run. If there are too many, it first tries every file, because a resume
  /// lets only the known ones be missing. `interrupted` can cut that short.
  std::string excess_of_run(const std::function<bool()>& interrupted);

  /// Returns the paths with their reasons, as a run stores them. It includes the removed files.
  [[nodiscard]] std::map<std::string, std::string> by_path() const;

 private:
  /// Each rank tries its part of the samples. Returns why not all could be tried, or "".
  std::string try_files(const std::vector<std::int64_t>& samples,
                        const std::function<bool()>& interrupted);

  World& world_;
  const Dataset& data_;
  Console& console_;
  BadFileLimit limit_;
  BadSamples bad_;
};

/// Collective. Names the files that any rank has `found`, and stops the job if they are too many.
void check_bad_files(World& world, const Dataset& data, const BadSamples& found, Console& console);

/// Collective. Returns the first rank's `failure` that is not empty, if there is one.
std::string first_failure(World& world, const std::string& failure);

/// Describes a score as describe() does, and says so if it lacks some of the `expected` samples.
std::string describe(const Score& score, std::size_t expected);

}  // namespace yoke::trainer
