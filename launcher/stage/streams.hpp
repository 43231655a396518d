#pragma once

#include <poll.h>

#include <string>
#include <vector>

#include "base/process.hpp"

namespace yoke::launcher {

/// Forwards the ranks' standard streams as srun does. Each rank gets all of the input, and output
/// is forwarded in whole lines.
class Streams {
 public:
  /// Takes this process's ends of a rank's pipes. `label` goes before each of its lines.
  void add(Descriptor input, Descriptor output, Descriptor errors, const std::string& label);

  /// Waits up to `milliseconds` for a stream or `wake` to be ready, and forwards what it can.
  /// Returns whether `wake` is readable.
  bool pump(int wake, int milliseconds);

  /// Forwards the output that the ranks left in their pipes. Returns whether it held the watch's
  /// last line, which is kept until now.
  bool finish();

  /// Returns the errno with which standard output could not be written, or 0. A reader that has
  /// left does not count.
  [[nodiscard]] int output_error() const { return output_error_; }

 private:
  struct Output {
    Descriptor pipe;
    int target = 0;
    std::string label, partial;
  };
  struct Input {
    Descriptor pipe;
    std::size_t sent = 0;  ///< This many bytes of `backlog_` have been written to the pipe.
  };

  bool write_out(const Output& output, std::string_view text);
  bool forward_output(Output& output);
  [[nodiscard]] bool wants_input() const;
  void read_input();
  void send_input();

  std::vector<Output> outputs_;
  std::vector<Input> inputs_;
  std::string backlog_, last_lines_;
  bool input_ended_ = false;
  int output_error_ = 0;
};

}  // namespace yoke::launcher
