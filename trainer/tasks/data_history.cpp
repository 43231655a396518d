#include "trainer/tasks/data_history.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/text.hpp"
#include "runtime/training/checkpoints.hpp"
#include "trainer/data/names.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// Returns an empty object if the file is missing or damaged.
nlohmann::json json_object_in(const fs::path& file) {
  auto object = nlohmann::json::parse(read_file(file).value_or(""), nullptr, false);
  return object.is_object() ? object : nlohmann::json::object();
}

/// Returns those of the paths that lie in a data set, relative to its root. A stored path begins
/// with the data's path as some start of the run was given it.
std::set<std::string> paths_within(const std::vector<std::string>& paths,
                                   const std::vector<std::string>& spellings) {
  std::set<std::string, std::greater<>> roots;
  for (const auto& data : spellings) {
    if (!data.empty()) roots.insert(as_text((root_of(data) / "").string()));
  }
  std::set<std::string> within;
  for (const auto& path : paths) {
    const auto longest =
        std::ranges::find_if(roots, [&](auto& root) { return path.starts_with(root); });
    if (longest != roots.end()) within.insert(path.substr(longest->size()));
  }
  return within;
}

}  // namespace

DataHistory history_of(const RunState& state, const fs::path& folder, const std::string& data,
                       const std::string& val_data) {
  std::vector<std::string> paths;
  for (const auto& [path, why] : state.skipped_files) paths.push_back(path);
  auto summary = json_object_in(folder / RunFolder::summary_file);
  for (const auto& path : summary["skipped_files"]) {
    if (path.is_string()) paths.push_back(path);
  }
  auto flags = state.flags;
  const auto last_data = summary["data"].is_string() ? summary["data"].get<std::string>() : "";
  return {state.data_fingerprint,
          paths_within(paths, {state.card.data, data, flags["data"], last_data}),
          paths_within(paths, {state.card.val_data, val_data, flags["val-data"]}),
          state.card.of_files};
}

DataHistory history_of_weights(const fs::path& weights, const ModelCard& card) {
  std::error_code error;
  const auto folder = fs::is_directory(weights, error) ? weights / ".." / ".."
                                                       : fs::absolute(weights).parent_path();
  // Only the state is needed, and the data is checked against it, so the tensors are not loaded.
  std::set<fs::path, std::greater<>> checkpoints;
  for (const auto& entry : fs::directory_iterator(folder / training::checkpoints_folder, error)) {
    checkpoints.insert(entry.path());
  }
  for (const auto& checkpoint : checkpoints) {
    const auto object = json_object_in(checkpoint / "state.json");
    if (!object.contains("card")) continue;
    const auto state = parse_state(object.dump(), folder);
    const bool same_split = state.card.data == card.data && state.card.seed == card.seed &&
                            state.card.val_fraction == card.val_fraction;
    if (same_split) return history_of(state, folder, card.data, card.val_data);
  }
  return {.of_files = card.of_files};
}

}  // namespace yoke::trainer
