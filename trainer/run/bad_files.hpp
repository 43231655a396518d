#pragma once

#include "trainer/run/console.hpp"

namespace yoke::trainer {

/// Collective. Names the files that any rank has `found` and that are not `known` yet, and adds them.
void share_bad_files(World& world, const std::map<std::string, std::string>& found,
                     std::map<std::string, std::string>& known, Console& console);

/// Throws std::invalid_argument if so many are bad that the data itself must be at fault.
void check_bad_share(std::size_t bad, std::size_t files);

}  // namespace yoke::trainer
