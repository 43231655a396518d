#pragma once

#include "launcher/watch/rank_state.hpp"

namespace yoke::watch {

struct Failure {
  int rank = 0;
  int status = 0;
  std::string text;      ///< It is empty if the rank has only obeyed the job step's signal.
  bool is_echo = false;  ///< The rank has failed in a collective, so another may be to blame.
};

/// Returns the first failure that does not follow from another, or nothing if no rank has failed.
std::optional<Failure> first_failure(const Ranks& ranks);

}  // namespace yoke::watch
