#include "runtime/folder/metrics.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <utility>

namespace yoke::folder {
namespace {

std::string number(double value) { return std::isfinite(value) ? fmt::format("{:.9g}", value) : "null"; }

}  // namespace

Metrics::Metrics(std::filesystem::path path, std::int64_t step) : path_(std::move(path)) {
  std::ifstream lines(path_, std::ios::binary);
  constexpr std::string_view start = R"({"step":)";
  for (std::string line; std::getline(lines, line) && !lines.eof() && line.starts_with(start) && line.ends_with('}');) {
    const auto number = std::strtoll(line.c_str() + start.size(), nullptr, 10);
    if (number > step) break;
    written_ += line.size() + 1;
    last_line_ = number == step ? line + '\n' : "";
  }
  flush();
  std::filesystem::resize_file(path_, written_);
}

void Metrics::add(const StepRecord& step) {
  last_line_ = fmt::format(R"({{"step":{},"epoch":{},"samples_seen":{},"lr":{},"loss":{}}})"
                           "\n",
                           step.step, step.epoch + 1, step.samples_seen, number(step.rate), number(step.loss));
  pending_ += last_line_;
}

void Metrics::flush() {
  if (written_ == 0) std::ofstream(path_, std::ios::app).close();
  std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(static_cast<std::streamoff>(written_)) << pending_;
  file.close();
  if (!file) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}. The checkpoints are whole", path_.string(), std::strerror(errno)));
  }
  written_ += std::exchange(pending_, {}).size();
}

void Metrics::add_score(const Score& score) {
  flush();
  if (last_line_.empty() || last_line_.find(R"("eval")") != std::string::npos) return;
  // The line only grows, so it is written over and the file is never without it.
  written_ -= last_line_.size();
  last_line_.resize(last_line_.size() - 2);
  last_line_ += fmt::format(R"(,"eval":{{"correct":{},"total":{},"loss":{}}}}})"
                            "\n",
                            score.correct, score.total, number(score.loss));
  pending_ = last_line_;
  flush();
}

}  // namespace yoke::folder
