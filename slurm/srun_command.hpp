#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "topology/process.hpp"

namespace yoke::slurm {

struct Option {
  std::string name;  ///< the full long name, however it was spelled
  std::string value;
  Words words;  ///< as typed; empty for the later letters of a group such as -lu
};

/// An srun command line, without the word "srun".
struct SrunCommand {
  std::vector<Option> options;
  Words program;  ///< and its arguments
  bool heterogeneous = false;

  /// The value given last for an option.
  [[nodiscard]] std::optional<std::string> find(std::string_view name) const;
};

/// Says whether a long option that is not in the table, such as another plugin's, takes the next word as its value.
using TakesValue = std::function<bool(const std::string& word)>;

/// Splits a command line as srun's getopt_long does. Throws std::invalid_argument for what srun would also refuse.
SrunCommand parse_srun(const Words& arguments, const TakesValue& takes_value);

/// Finds out from the srun at `path` itself.
TakesValue ask_srun(const std::string& path, const Environment& environment);

/// An option's value from the command line, or else from srun's input variable for it.
std::optional<std::string> asked(const SrunCommand& command, const Environment& environment, std::string_view name);

/// The input variables of an option.
Words variables_of(std::string_view name);

}  // namespace yoke::slurm
