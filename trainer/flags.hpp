#pragma once

// Where flags come from: the command line, then TRAINER_* variables, then the --config file. Functions here throw
// std::invalid_argument.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// Values as they were typed, by name without the dashes.
using Flags = std::map<std::string, std::string>;

/// What it means when a flag differs from that of the run that is resumed.
enum class OnResume {
  refused,    ///< it would be another run
  applied,    ///< and announced
  unrelated,  ///< it is about this start only, and is not stored
};

Flags read_flags(const std::vector<std::string>& arguments);

/// Reads lines of "name = value". `file` is for messages.
Flags parse_config(std::string text, const std::string& file);

/// `over`, and the flags of `under` that it does not replace. Either way of giving the batch replaces the other.
Flags overlay(Flags under, const Flags& over);

OnResume on_resume(const std::string& name);
std::string usage();

}  // namespace yoke::trainer
