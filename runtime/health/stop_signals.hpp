#pragma once

namespace yoke::health {

/// Holds back USR1 and USR2, across exec too. Before there is anything to save, the others may simply end the process.
void defer_stop_signals();

/// From here on, the signals that ask a job to stop are only noted.
void catch_stop_signals();

/// Gives them back the effect that they had. One that was noted is forgotten.
void release_stop_signals();

/// The last of them, or 0.
int last_stop_signal();

}  // namespace yoke::health
