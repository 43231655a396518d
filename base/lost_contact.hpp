#pragma once

// The runtime's monitor and the watch report a lost rank or node in these words. yrun looks for
// them in a job step's standard error, to go on without that node.

namespace yoke {

inline constexpr auto has_died = "has died or lost its connection";
inline constexpr auto is_cut_off = "is frozen or cut off";

}  // namespace yoke
