#pragma once

#include <array>
#include <mutex>
#include <string>

#include "trainer/data/image.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer {

/// Remembers the files whose pixels may not be what the user expects.
class PixelNotes {
 public:
  /// Any thread may call it.
  void add(const std::string& path, const ImageTraits& traits);

  /// Collective. Returns the warnings that no earlier call has returned.
  std::vector<std::string> take_warnings(World& world);

 private:
  enum Kind : std::uint8_t { turned, transparent, dark, bright, kinds };

  std::mutex mutex_;
  std::array<std::int64_t, kinds> counts_{};
  std::array<std::string, kinds> examples_;
  std::array<bool, kinds> said_{};
};

}  // namespace yoke::trainer
