#include "trainer/tasks/data_history.hpp"

#include <nlohmann/json.hpp>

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

}  // namespace

DataHistory history_of(const RunState& state, const fs::path& folder, const std::string& data) {
  // A stored path begins with the data's path as some start of the run was given it.
  std::vector<std::string> roots{state.card.data, data};
  if (state.flags.contains("data")) roots.push_back(state.flags.at("data"));
  std::vector<std::string> paths;
  for (const auto& [path, why] : state.skipped_files) paths.push_back(path);
  auto summary = json_object_in(folder / RunFolder::summary_file);
  if (summary["data"].is_string()) roots.push_back(summary["data"]);
  for (const auto& path : summary["skipped_files"]) {
    if (path.is_string()) paths.push_back(path);
  }
  for (auto& root : roots) root = as_text((fs::path(root) / "").string());

  DataHistory history{state.data_fingerprint};
  for (const auto& path : paths) {
    std::size_t longest = 0;
    for (const auto& root : roots) {
      if (path.starts_with(root)) longest = std::max(longest, root.size());
    }
    if (longest > 0) history.bad_files.insert(path.substr(longest));
  }
  return history;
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
    if (same_split) return history_of(state, folder, card.data);
  }
  return {};
}

}  // namespace yoke::trainer
