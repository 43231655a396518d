#pragma once

// scale.json, which yoke scale writes and yoke report reads.

#include "tools/scale/study.hpp"
#include "tools/scale/trial.hpp"

namespace yoke::tools {

inline constexpr auto study_file = "scale.json";

std::string study_json(const Study& study, const std::vector<Trial>& trials);

struct StoredStudy {
  Study study;
  std::vector<std::filesystem::path> runs;  ///< the trials that did not fail
};

/// Throws std::invalid_argument if it is damaged.
StoredStudy read_study(const std::filesystem::path& folder);

}  // namespace yoke::tools
