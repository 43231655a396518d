#include "trainer/tasks/timings.hpp"

#include "trainer/kernels/device_backend.hpp"
#include "trainer/report/bad_files.hpp"

namespace yoke::trainer {
namespace {

constexpr auto faster_word = "faster";
constexpr auto slower_word = "slower";

}  // namespace

std::string Timings::whole_key(const std::string& key) const {
  return kernels::describe_hardware(device_) + '\n' + key;
}

std::optional<bool> Timings::recall(const std::string& key) {
  const auto answers = world_.gather(speaks() ? cache_.find(whole_key(key)).value_or("?") : "");
  if (std::ranges::count(answers, slower_word) > 0) return false;
  if (std::ranges::count(answers, "?") > 0) return std::nullopt;
  return true;
}

bool Timings::settle(const std::string& key, bool faster) {
  const auto answers = world_.gather(
      speaks() ? cache_.keep(whole_key(key), faster ? faster_word : slower_word) : "");
  const auto failure = first_failure(world_, cache_.failure());
  if (!failure.empty() && !std::exchange(warned_, true)) {
    console_.warn(
        "warning: there is no cache of kernels (" + failure +
        "). Each start times them anew, and may choose others. Set YOKE_CACHE to a folder "
        "that you can write");
  }
  return std::ranges::count(answers, slower_word) == 0;
}

}  // namespace yoke::trainer
