#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <utility>

namespace yoke {

/// A single-use range for a range-based for loop. It takes its values from `next`. It calls
/// `finish` when they run out, or when break or return leaves the loop, but not when an exception
/// does.
template <class Value>
class Loop {
 public:
  struct End {};
  struct Iterator {
    Loop& loop;

    Value& operator*() const { return *loop.value_; }
    void operator++() const { loop.advance(); }
    bool operator!=(End /*end*/) const { return loop.value_.has_value(); }
  };

  Loop(std::function<std::optional<Value>()> next, std::function<void()> finish)
      : next_(std::move(next)), finish_(std::move(finish)) {}
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): `finish` may throw, as the loop's body may
  ~Loop() noexcept(false) {
    if (value_ && std::uncaught_exceptions() == exceptions_) finish_();
  }

  Iterator begin() {
    advance();
    return {*this};
  }
  End end() { return {}; }

 private:
  void advance() {
    value_.reset();
    if (auto value = next_()) {
      value_.emplace(std::move(*value));
    } else {
      finish_();
    }
  }

  std::function<std::optional<Value>()> next_;
  std::function<void()> finish_;
  std::optional<Value> value_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace yoke
