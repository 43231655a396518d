#pragma once

// yoke scale writes scale.json, and yoke report reads it.

#include "tools/scale/spreadsheet.hpp"
#include "tools/scale/study.hpp"
#include "tools/scale/trial.hpp"

namespace yoke::tools {

inline constexpr auto study_file = "scale.json";

std::string study_json(const Study& study, const std::vector<Trial>& trials);
std::string study_json(const Study& study, const Spreadsheet& source);

struct StoredStudy {
  Study study;
  std::vector<std::filesystem::path> runs;  ///< These are the folders of the successful trials.
};

/// Throws std::invalid_argument if the file is damaged or all of its trials failed.
StoredStudy read_study(const std::filesystem::path& folder);

}  // namespace yoke::tools
