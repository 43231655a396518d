#pragma once

#include <span>
#include <string_view>

namespace yoke::slurm {

/// An optional value must be attached, as in -K1 or --exclusive=user. A required one may be the
/// next word.
enum class Value { none, optional, required };

struct OptionSpec {
  std::string_view name;
  Value value = Value::required;
  char letter = 0;
  std::string_view variable{};  ///< srun's input variable is given if yoke reads or sets it.
};

/// Returns srun's options from Slurm 22.05 to 26.05, with the older ones first.
std::span<const OptionSpec> srun_options();

}  // namespace yoke::slurm
