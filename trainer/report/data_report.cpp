#include "trainer/report/data_report.hpp"

#include <fmt/format.h>

#include "trainer/data/names.hpp"

namespace yoke::trainer {

void show_data_details(Console& console, const Dataset& data) {
  console.say("       classes " + some_of(data.classes, 5));
  std::string splits;
  if (!data.train_folder.empty()) splits = data.train_folder + " to train, and ";
  if (!data.validation_folder.empty()) {
    console.say(fmt::format("       {}{} to validate", splits, data.validation_folder));
  } else if (data.held_out && !data.eval.empty()) {
    console.say(fmt::format("       {}a part of each class held out to validate", splits));
  }
  show_data_warnings(console, data);
}

void show_data_warnings(Console& console, const Dataset& data) {
  for (const auto& warning : data.warnings) console.warn("warning: " + warning);
}

void show_damage(Console& console, const Dataset& data) {
  for (const auto& [shard, why] : data.damaged) {
    console.warn(fmt::format("skipping part of {}: {}", shard, why));
  }
}

Stage stage_for(const Options& options, Console& console) {
  return {options.stage, [&console, folder = options.stage](std::int64_t done, std::int64_t total) {
            console.show_staging(folder, done, total);
          }};
}

}  // namespace yoke::trainer
