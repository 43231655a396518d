#include "launcher/watch/stacks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/text.hpp"

namespace yoke::watch {
namespace {

bool is_in_library(const Frame& frame) {
  static const Words marks{"site-packages/", "dist-packages/",     "/lib/python3",   "<frozen ",
                           "/torch/",        "/lightning/",        "/transformers/", "/accelerate/",
                           "/yoke_watch/",   "/pytorch_lightning/"};
  return std::ranges::any_of(marks, [&](auto& mark) { return frame.file.find(mark) != mark.npos; });
}

}  // namespace

std::vector<std::size_t> telling_frames(const Stack& stack) {
  constexpr std::ptrdiff_t most = 3;
  std::vector<std::size_t> chosen;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (!is_in_library(stack[i])) chosen.push_back(i);
  }
  // The whole program may be an installed package.
  for (std::size_t i = 0; chosen.size() == i && i < stack.size() && is_in_library(stack[i]); ++i) {
    chosen.push_back(i);
  }
  // The line that calls main() says nothing.
  if (chosen.size() > 1 && stack[chosen[0]].function == "<module>") chosen.erase(chosen.begin());
  if (std::ssize(chosen) > most) chosen.erase(chosen.begin(), chosen.end() - most);
  if (!chosen.empty() && chosen.back() + 1 != stack.size()) chosen.push_back(stack.size() - 1);
  return chosen;
}

std::string describe(const Frame& frame) {
  return fmt::format("{}:{} {}", std::filesystem::path(frame.file).filename().string(), frame.line,
                     frame.function);
}

std::string describe(const Stack& stack) {
  Words frames;
  for (const auto index : telling_frames(stack)) frames.push_back(describe(stack[index]));
  return join(frames, ", then ");
}

std::string full_text(const Snapshot& snapshot) {
  std::string text;
  const auto add = [&](const char* title, const Stack& stack) {
    text += fmt::format("  {} (most recent call last):\n", title);
    for (const auto& [file, line, function] : stack) {
      text += fmt::format("    File \"{}\", line {}, in {}\n", file, line, function);
    }
  };
  add("Main thread", snapshot.stack);
  for (const auto& stack : snapshot.other_threads) add("Another thread", stack);
  return text;
}

Snapshot parse_dump(const std::string& dump, std::uint64_t main_thread) {
  constexpr std::string_view before_file = "  File \"";
  constexpr std::string_view before_line = "\", line ";
  constexpr std::string_view before_function = " in ";
  Snapshot snapshot;
  Stack* stack = nullptr;
  for (const auto& line : split(dump, '\n')) {
    const auto file_end = line.rfind(before_line);
    const auto number_end = line.find(before_function, file_end);
    if (line.starts_with("Thread 0x") || line.starts_with("Current thread 0x")) {
      const bool main = std::strtoull(&line[line.find("0x")], nullptr, 16) == main_thread;
      stack = main ? &snapshot.stack : &snapshot.other_threads.emplace_back();
    } else if (stack != nullptr && line.starts_with(before_file) && number_end != line.npos) {
      const auto number = file_end + before_line.size();
      // faulthandler writes the innermost frame first.
      stack->insert(stack->begin(), {line.substr(before_file.size(), file_end - before_file.size()),
                                     to_count(line.substr(number, number_end - number)).value_or(0),
                                     line.substr(number_end + before_function.size())});
    }
  }
  return snapshot;
}

}  // namespace yoke::watch
