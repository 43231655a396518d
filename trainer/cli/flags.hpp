#pragma once

// Flags come from the command line, TRAINER_* variables and the --config file, in that order of
// precedence. The functions here throw std::invalid_argument.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::trainer {

/// Maps each flag's name, without the leading dashes, to its value as it was typed.
using Flags = std::map<std::string, std::string>;

/// Says what happens when a resumed run is given a different value for a flag.
enum class OnResume {
  refused,    ///< The change is an error, because it would make a different run.
  applied,    ///< The change takes effect, and is announced.
  unrelated,  ///< The flag affects only this start of the run, and is not stored.
};

Flags read_flags(const std::vector<std::string>& arguments);

/// Parses lines of "name = value". `file` is used only in messages.
Flags parse_config(std::string text, const std::string& file);

/// Returns the flags of `over`, and those of `under` that it does not replace. --batch-per-gpu and
/// --global-batch replace each other, and another --strategy drops the flags of the last one.
Flags overlay(Flags under, const Flags& over);

OnResume on_resume(const std::string& name);
std::string usage();

}  // namespace yoke::trainer
