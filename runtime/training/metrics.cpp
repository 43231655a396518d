#include "runtime/training/metrics.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"

namespace yoke::training {
namespace {

std::string json_number(double value) {
  return std::isfinite(value) ? fmt::format("{:.9g}", value) : "null";
}

struct History {
  std::string text;
  std::string last_line;                ///< It is set if the text ends with the step's own line.
  std::vector<std::size_t> unreadable;  ///< These are line numbers in the text.
};

History history_up_to(std::int64_t step, std::string_view text) {
  History history;
  for (std::size_t lines = 0; !text.empty();) {
    const auto end = std::min(text.find('\n'), text.size());
    const bool is_whole = end < text.size();
    auto line = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);

    const auto line_step = step_of_metrics_line(line);
    // A kill can cut the last line short, and a crash of the machine can leave zeros there.
    const bool is_torn = !line_step && !is_whole && (line.starts_with('{') || line.ends_with('\0'));
    if (line_step > step || is_torn || line.empty()) continue;
    history.text.append(line).push_back('\n');
    ++lines;
    if (!line_step) history.unreadable.push_back(lines);
    history.last_line.clear();
    if (line_step == step && line.ends_with('}')) history.last_line = std::string(line) + '\n';
  }
  return history;
}

}  // namespace

std::optional<std::int64_t> step_of_metrics_line(std::string_view line) {
  const auto object = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.contains("samples_seen") || !object.contains("step")) return std::nullopt;
  if (!object["step"].is_number_integer()) return std::nullopt;
  return object["step"].get<std::int64_t>();
}

Metrics::Metrics(std::filesystem::path path, std::int64_t step, Warn warn)
    : path_(std::move(path)), warn_(std::move(warn)) {
  const auto found = read_file(path_);
  if (!found && errno != ENOENT) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path_.string());
  }
  auto history = history_up_to(step, found ? std::string_view(*found) : "");
  if (found && found->starts_with(history.text)) {
    std::filesystem::resize_file(path_, history.text.size());
  } else {
    write_atomically(path_, history.text);
  }
  size_ = offset_ = std::ssize(history.text);
  last_line_ = std::move(history.last_line);
  if (history.unreadable.empty()) return;
  warn_(fmt::format("{} keeps {} that yoke cannot read, starting at line {}", path_.string(),
                    counted(history.unreadable.size(), "line"), history.unreadable.front()));
}

void Metrics::add(const StepRecord& step) {
  last_line_ = fmt::format(R"({{"step":{},"epoch":{},"samples_seen":{},"lr":{},"loss":{}}})"
                           "\n",
                           step.step, step.epoch + 1, step.samples_seen, json_number(step.rate),
                           json_number(step.loss));
  pending_ += last_line_;
}

void Metrics::add_score(const Score& score) {
  extend_last_line("eval", fmt::format(R"({{"correct":{},"total":{},"loss":{}}})", score.correct,
                                       score.total, json_number(score.loss)));
}

void Metrics::add_metric(const std::string& name, double value) {
  extend_last_line("val_" + name, json_number(value));
}

/// A key that the line has already is left alone, as a resumed run may repeat a validation.
void Metrics::extend_last_line(const std::string& key, const std::string& value) {
  const auto quoted = nlohmann::json(key).dump();
  if (last_line_.empty() || last_line_.find(quoted) != std::string::npos) return;
  // The line only grows, so it is overwritten in place and the file never lacks it.
  if (pending_.empty()) {
    offset_ -= std::ssize(last_line_);
  } else {
    pending_.resize(pending_.size() - last_line_.size());
  }
  last_line_.resize(last_line_.size() - 2);
  last_line_ += fmt::format(",{}:{}}}\n", quoted, value);
  pending_ += last_line_;
}

void Metrics::flush(const Progress& before_writing) {
  if (pending_.empty()) return;
  const auto failure = [&] {
    return std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  };
  const Descriptor file(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file) throw failure();
  before_writing();
  const auto size = lseek(file.get(), 0, SEEK_END);
  const bool was_changed = size != size_;
  if (was_changed) size_ = offset_ = size;
  lseek(file.get(), offset_, SEEK_SET);
  // NFS may report a failed write only when a descriptor is closed.
  if (!write_all(file.get(), pending_) || close(dup(file.get())) != 0) throw failure();
  size_ = offset_ += std::ssize(std::exchange(pending_, {}));
  if (!was_changed) return;
  warn_(
      fmt::format("{} was deleted or changed while the run was writing it; new lines go after "
                  "what it holds now",
                  path_.string()));
}

}  // namespace yoke::training
