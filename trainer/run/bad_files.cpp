#include "trainer/run/bad_files.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "trainer/text.hpp"

namespace yoke::trainer {

void share_bad_files(World& world, const std::map<std::string, std::string>& found,
                     std::map<std::string, std::string>& known, Console& console) {
  constexpr std::size_t most_named = 50;
  auto mine = nlohmann::json::object();
  for (const auto& [path, why] : found) mine[as_text(path)] = as_text(why);
  for (const auto& text : world.gather(mine.dump())) {
    const auto theirs = nlohmann::json::parse(text);
    for (const auto& [path, why] : theirs.items()) {
      if (!known.emplace(path, why).second || known.size() > most_named) continue;
      console.warn(fmt::format("skipping {}: {}{}", path, known[path],
                               known.size() == most_named ? " (any more are only in summary.json)" : ""));
    }
  }
}

void check_bad_share(std::size_t bad, std::size_t files) {
  constexpr std::size_t percent = 5;
  constexpr std::size_t always_allowed = 3;
  if ((bad > always_allowed && 100 * bad > percent * files) || 2 * bad > files) {
    throw std::invalid_argument(fmt::format(
        "{} of {} image files cannot be read, which is more than {}%; repair or remove them", bad, files, percent));
  }
}

}  // namespace yoke::trainer
