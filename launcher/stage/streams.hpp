#pragma once

#include <poll.h>

#include <string>
#include <vector>

#include "topology/process.hpp"

namespace yoke::launcher {

/// Treats the standard streams of ranks as srun does: each gets all of the input, and output passes in whole lines.
class Streams {
 public:
  /// Takes this process's ends of a rank's pipes. `label` goes before each of its lines.
  void add(Descriptor input, Descriptor output, Descriptor errors, const std::string& label);

  /// Moves what can be moved, waiting up to `milliseconds` for something or for `wake` to be readable.
  /// Returns whether `wake` is.
  bool pump(int wake, int milliseconds);

  /// Passes on what the ranks left in their pipes.
  void finish();

 private:
  struct Output {
    Descriptor pipe;
    int target = 0;
    std::string label, partial;
  };
  struct Input {
    Descriptor pipe;
    std::size_t sent = 0;  ///< of `backlog_`
  };

  static bool pass_on(Output& output);
  [[nodiscard]] bool wants_input() const;
  void read_input();
  void send_input();

  std::vector<Output> outputs_;
  std::vector<Input> inputs_;
  std::string backlog_;
  bool input_ended_ = false;
};

}  // namespace yoke::launcher
