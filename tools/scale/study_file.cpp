#include "tools/scale/study_file.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

namespace yoke::tools {
namespace {

using Json = nlohmann::ordered_json;

Json study_object(const Study& study) {
  Json file{
      {"format", 1},
      {"recommended", study.counts.empty() ? Json() : Json(study.recommended)},
      {"reason", study.reason},
      {"counts", Json::array()},
      {"hours_if_left_out", study.hours_if_left_out ? Json(*study.hours_if_left_out) : Json()},
      {"trials", Json::array()}};
  for (const auto& count : study.counts) {
    file["counts"].push_back({{"gpus", count.gpus},
                              {"hours", count.hours},
                              {"gpu_hours", count.gpus * count.hours},
                              {"speed_up", count.speed_up},
                              {"efficiency", count.efficiency},
                              {"predicted", count.predicted}});
    if (!study.noise_scale) continue;
    file["counts"].back()["speed_up_to_accuracy"] = study.speed_up_to_accuracy(count);
  }
  if (study.noise_scale) {
    file["gradient_noise_scale"] = *study.noise_scale;
    file["most_useful_gpus"] = study.most_useful_gpus();
  }
  return file;
}

std::string study_text(const Json& file) {
  return file.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string study_json(const Study& study, const std::vector<Trial>& trials) {
  auto file = study_object(study);
  for (const auto& trial : trials) {
    file["trials"].push_back({{"gpus", trial.gpus}, {"folder", trial.folder.filename()}});
    auto& entry = file["trials"].back();
    if (trial.failure.empty()) {
      entry["images_per_second"] = trial.images_per_second;
    } else {
      entry["failure"] = trial.failure;
    }
  }
  return study_text(file);
}

std::string study_json(const Study& study, const Spreadsheet& source) {
  auto file = study_object(study);
  auto& table = file["table"];
  table = {{"file", source.file}, {"rows", source.rows}, {"gpus_column", source.gpus_column}};
  table[source.of_throughput ? "throughput_column" : "hours_column"] = source.values_column;
  if (source.of_throughput) table["images"] = images_of_a_nominal_run;
  return study_text(file);
}

StoredStudy read_study(const std::filesystem::path& folder) {
  try {
    const auto file = Json::parse(std::ifstream(folder / study_file));
    StoredStudy stored;
    for (const auto& count : file.at("counts")) {
      stored.study.counts.push_back({count.at("gpus"), count.at("hours"), count.at("speed_up"),
                                     count.at("efficiency"), count.at("predicted")});
    }
    if (stored.study.counts.empty()) throw std::invalid_argument("all its trials failed");
    stored.study.recommended = file.at("recommended");
    stored.study.reason = file.at("reason");
    for (const auto& trial : file.at("trials")) {
      if (!trial.contains("failure")) {
        stored.runs.push_back(folder / trial.at("folder").get<std::string>());
      }
    }
    return stored;
  } catch (const std::exception& error) {
    throw std::invalid_argument(
        fmt::format("cannot use {}: {}", (folder / study_file).string(), error.what()));
  }
}

}  // namespace yoke::tools
