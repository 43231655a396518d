#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"

namespace yoke::slurm {

struct Option {
  std::string name;  ///< This is the full long name, however the user spelled it.
  std::string value;
  Words words;  ///< The user typed these. They are empty for later letters of a group such as -lu.
};

/// Holds an srun command line, without the word "srun".
struct SrunCommand {
  std::vector<Option> options;
  Words program;  ///< The program's arguments follow its name.
  bool heterogeneous = false;

  /// Returns the last value that was given for an option.
  [[nodiscard]] std::optional<std::string> find(std::string_view name) const;
};

/// Says whether a long option that is not in the table, such as another plugin's, takes the next
/// word as its value.
using TakesValue = std::function<bool(const std::string& word)>;

/// Splits a command line as srun's getopt_long does. Throws std::invalid_argument for what srun
/// would also refuse.
SrunCommand parse_srun(const Words& arguments, const TakesValue& takes_value);

/// Returns a TakesValue that finds out by running the srun at `path`.
TakesValue ask_srun(const std::string& path, const Environment& environment);

/// Returns an option's value from the command line, or else from srun's input variable for it.
std::optional<std::string> asked(const SrunCommand& command, const Environment& environment,
                                 std::string_view name);

/// Returns the names of srun's input variables for an option.
Words variables_of(std::string_view name);

}  // namespace yoke::slurm
