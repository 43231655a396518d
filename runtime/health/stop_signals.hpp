#pragma once

namespace yoke::health {

/// Blocks SIGUSR1 and SIGUSR2, also across exec. The other stop signals may simply end the process,
/// because there is nothing to save yet.
void defer_stop_signals();

/// Installs handlers that only record the stop signals: TERM, INT, HUP, USR1, USR2, and PIPE if
/// that would end the process. A second INT, seconds after the first, still ends it.
void catch_stop_signals();

/// Restores the previous actions of the stop signals, and forgets any signal that was recorded.
void release_stop_signals();

/// Returns the last stop signal that was recorded, or 0.
int last_stop_signal();

}  // namespace yoke::health
