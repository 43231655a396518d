#pragma once

#include <cstdint>
#include <exception>

namespace yoke {

/// Says which of the tasks that have met an error should print it.
enum class Speaker : std::uint8_t {
  chosen,         ///< This task prints the error at once.
  first_of_node,  ///< It prints the error if the chosen task has not ended the job step.
  other,          ///< It prints the error if no node's first task has ended the job step either.
};

/// Prints an error once for tasks that cannot talk to each other, and returns the exit status.
///
/// The launcher kills the whole job step when the first task fails, so a task that failed in
/// silence could have the chosen one killed before it has spoken. Therefore no task returns from
/// here without having printed the error. A task that is not chosen first waits for the launcher's
/// TERM, which shows that another task has spoken and failed, and then exits with the same status.
/// The wait has a deadline, since the chosen task may not have met the error at all.
int report_once(const std::exception& error, Speaker speaker);

}  // namespace yoke
