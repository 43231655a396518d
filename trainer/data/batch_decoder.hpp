#pragma once

#include <memory>
#include <utility>

#include "trainer/data/augmenter.hpp"
#include "trainer/data/bad_file_limit.hpp"
#include "trainer/data/micro_batches.hpp"
#include "trainer/data/thread_pool.hpp"

namespace yoke::trainer {

/// Decodes batches of image files in the background, on the rank's own and spare cores.
class BatchDecoder {
 public:
  BatchDecoder(World& world, const Dataset& data);

  /// Queues a batch. `pixels` has room for all of its images.
  void submit(Samples samples, const Augmenter& augmenter, std::shared_ptr<std::uint8_t> pixels);

  /// Waits for up to `batches` of the oldest batches. Returns how the storage has failed, or "".
  std::string wait(std::size_t batches);

  /// Waits for the oldest batch, and returns those of its samples whose files are not bad. Their
  /// images are moved to the front of its pixels. Throws ReadFailure if the storage failed first.
  Samples take();

  /// Decodes the files only to find the bad ones. Returns what wait() does.
  std::string try_files(const Samples& samples);

  /// Forgets the queued batches.
  void clear() { queue_.clear(); }

  /// Returns the files that could not be read since the last call, with the reasons.
  BadSamples take_bad_files() { return std::exchange(bad_files_, {}); }

 private:
  struct Work {
    Samples samples;
    std::vector<ImageFiles::View> views;
    std::shared_ptr<std::uint8_t> pixels;
    std::vector<std::string> errors;
    std::atomic<bool> incomplete = false;  ///< The storage failed before all were decoded.
  };

  /// Runs `read` on a sample's file. Returns why the file is bad, or "".
  std::string attempt(std::int64_t sample, const std::function<void()>& read);
  std::string failure();

  World& world_;
  const Dataset& data_;
  std::deque<std::pair<std::shared_ptr<Work>, std::future<void>>> queue_;
  BadSamples bad_files_;
  std::mutex failure_mutex_;
  std::string failure_;
  ThreadPool pool_;
};

}  // namespace yoke::trainer
