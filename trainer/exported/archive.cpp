#include "trainer/exported/archive.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <array>
#include <memory>
#include <stdexcept>

#include "base/text.hpp"

namespace yoke::trainer::exported {
namespace {

/// yoke.export does not compress, but a user may have packed the file anew.
constexpr std::size_t largest_expansion = 100;

class ZipReader {
 public:
  explicit ZipReader(std::string_view file) : limit_(largest_expansion * file.size()) {
    archive_read_support_format_zip(zip_.get());
    check(archive_read_open_memory(zip_.get(), file.data(), file.size()));
  }

  /// Moves to the next member, and returns whether there is one.
  bool next(std::string& name) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(zip_.get(), &entry);
    if (status == ARCHIVE_EOF) return false;
    // PyTorch names its members after the file, which this locale may be unable to spell.
    if (status != ARCHIVE_WARN) check(status);
    const char* path = archive_entry_pathname(entry);
    name = path == nullptr ? "" : path;
    return true;
  }

  std::string content() {
    std::string bytes;
    std::array<char, 1 << 16> block{};
    while (const auto count = archive_read_data(zip_.get(), block.data(), block.size())) {
      check(count);
      bytes.append(block.data(), count);
      if (bytes.size() > limit_) throw std::invalid_argument("it unpacks to an implausible size");
    }
    return bytes;
  }

 private:
  void check(la_ssize_t status) const {
    if (status >= 0) return;
    const char* why = archive_error_string(zip_.get());
    throw std::invalid_argument(fmt::format("it is damaged, or yoke.export did not write it ({})",
                                            trim(why == nullptr ? "unreadable" : why)));
  }

  std::unique_ptr<archive, decltype(&archive_read_free)> zip_{archive_read_new(),
                                                              archive_read_free};
  std::size_t limit_;
};

}  // namespace

Archive unpack(std::string_view file) {
  ZipReader zip(file);
  Archive found;
  std::string origin = "yoke.export did not write it";
  for (std::string name; zip.next(name);) {
    if (name == "program.json") found.program = zip.content();
    if (name == "tensors.safetensors") found.tensors = zip.content();
    if (name.ends_with("/data.pkl")) origin = "it holds a pickle, which the trainer never loads";
    if (name.ends_with("/archive_format") || name.ends_with("serialized_exported_program.json")) {
      origin =
          "torch.export.save wrote it, so it has only one of the training and evaluation modes, "
          "and its batch size may be fixed";
    }
  }
  if (found.program.empty() || found.tensors.empty()) throw std::invalid_argument(origin);
  return found;
}

}  // namespace yoke::trainer::exported
