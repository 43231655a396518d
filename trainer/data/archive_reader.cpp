#include "trainer/data/archive_reader.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <memory>

#include "base/text.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/image_tree.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t tar_block = 512;

/// Reads a file for libarchive, which would report an error of the storage as damage.
class ArchiveInput {
 public:
  enum class As { archive, bytes };

  ArchiveInput(const fs::path& path, As what, std::int64_t block) : file_(path), block_(block) {
    for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                               archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
      support(get());
    }
    if (what == As::bytes) {
      archive_read_support_format_raw(get());
    } else {
      archive_read_support_format_tar(get());
      archive_read_support_format_zip_seekable(get());
      archive_read_set_format_option(get(), "tar", "read_concatenated_archives", "1");
    }
    archive_read_set_callback_data(get(), this);
    archive_read_set_read_callback(get(), read);
    archive_read_set_skip_callback(get(), skip);
    archive_read_set_seek_callback(get(), seek);
    is_open_ = checked(archive_read_open1(get())) == ARCHIVE_OK;
  }
  ~ArchiveInput() { uselocale(locale_before_); }
  ArchiveInput(const ArchiveInput&) = delete;
  ArchiveInput& operator=(const ArchiveInput&) = delete;

  [[nodiscard]] archive* get() const { return archive_.get(); }
  [[nodiscard]] const InputFile& file() const { return file_; }

  /// Returns libarchive's status.
  int next(archive_entry*& entry) {
    return is_open_ ? checked(archive_read_next_header(get(), &entry)) : ARCHIVE_FATAL;
  }

  /// Returns the next bytes of the current member, as far as they can be read.
  std::string data(std::int64_t most) {
    std::string bytes(most, '\0');
    bytes.resize(std::max<la_ssize_t>(0, checked(archive_read_data(get(), bytes.data(), most))));
    return bytes;
  }

  [[nodiscard]] std::string error() const {
    const char* why = archive_error_string(get());
    return trim(why == nullptr ? "it cannot be read" : why);
  }

 private:
  template <class Status>
  Status checked(Status status) {
    if (failure_) throw std::system_error(failure_);
    return status;
  }

  static la_ssize_t read(archive* /*reader*/, void* input, const void** bytes) {
    auto& self = *static_cast<ArchiveInput*>(input);
    try {
      self.buffer_ = self.file_.read_at(self.position_, self.block_);
    } catch (const std::system_error& error) {
      self.failure_ = error.code();
      return ARCHIVE_FATAL;
    }
    *bytes = self.buffer_.data();
    self.position_ += std::ssize(self.buffer_);
    return std::ssize(self.buffer_);
  }

  static la_int64_t skip(archive* /*reader*/, void* input, la_int64_t count) {
    auto& self = *static_cast<ArchiveInput*>(input);
    count = std::clamp<la_int64_t>(self.size_ - self.position_, 0, count);
    self.position_ += count;
    return count;
  }

  static la_int64_t seek(archive* /*reader*/, void* input, la_int64_t offset, int whence) {
    auto& self = *static_cast<ArchiveInput*>(input);
    if (whence == SEEK_CUR) offset += self.position_;
    if (whence == SEEK_END) offset += self.size_;
    return offset < 0 ? ARCHIVE_FATAL : self.position_ = offset;
  }

  /// libarchive converts names to the thread's locale.
  static locale_t use_utf8() {
    static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return uselocale(utf8);
  }

  InputFile file_;
  std::int64_t block_, size_ = file_.size(), position_ = 0;
  std::string buffer_;
  std::error_code failure_;
  locale_t locale_before_ = use_utf8();
  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(),
                                                                  archive_read_free};
  bool is_open_ = false;
};

std::string member_name(const char* name) {
  return fs::path(name == nullptr ? "" : name).lexically_normal().relative_path();
}

Storage storage_of(ArchiveInput& input, archive_entry* entry, const std::string& name) {
  if (archive_format(input.get()) != ARCHIVE_FORMAT_ZIP) return Storage::stored;
  const std::string_view format = archive_format_name(input.get());
  const bool is_plain = archive_entry_is_encrypted(entry) == 0;
  if (is_plain && format.ends_with("(uncompressed)")) return Storage::stored;
  if (is_plain && format.ends_with("(deflation)")) return Storage::deflated;
  throw std::invalid_argument(
      fmt::format("{} is {}, and cannot be read in place. Unzip it, or pack it as a tar file", name,
                  is_plain ? fmt::format("packed as {}", format) : "encrypted"));
}

using MemberLinks = std::map<std::string, std::string>;

void add_member(ArchiveIndex& index, MemberLinks& links, ArchiveInput& input, archive_entry* entry,
                const fs::path& file) {
  constexpr std::int64_t longest_label = 1 << 20, enough_to_recognise = 18;
  const auto name = member_name(archive_entry_pathname(entry));
  const fs::path path = name;
  if (name.empty() || std::ranges::any_of(path, is_hidden)) return;
  if (const char* target = archive_entry_hardlink(entry)) {
    links[name] = member_name(target);
  } else if (const char* link = archive_entry_symlink(entry); link != nullptr && *link != '\0') {
    links[name] = (path.parent_path() / link).lexically_normal();
  }
  if (links.contains(name) || archive_entry_filetype(entry) != AE_IFREG) return;

  const auto size = std::max<std::int64_t>(archive_entry_size(entry), 0);
  const Extent extent{archive_filter_bytes(input.get(), 0),
                      static_cast<std::uint32_t>(std::min<std::int64_t>(size, UINT32_MAX)), 0,
                      storage_of(input, entry, file)};
  if (extent.storage == Storage::stored && size > input.file().size() - extent.offset) return;
  const auto ending = lower_case(path.extension());
  if (ending == ".cls" || ending == ".json") {
    index.labels[name] = input.data(std::min(size, longest_label));
  } else if (has_image_ending(name) || is_image(input.data(enough_to_recognise))) {
    index.images[name] = extent;
  } else {
    index.others.push_back(name);
  }
}

void follow_links(ArchiveIndex& index, const MemberLinks& links) {
  for (const auto& [name, target] : links) {
    if (index.labels.contains(target)) {
      index.labels[name] = index.labels[target];
    } else if (index.images.contains(target)) {
      index.images[name] = index.images[target];
    } else if (has_image_ending(name)) {
      index.images[name] = Extent{.storage = Storage::broken_link};
    }
  }
}

/// A tar file that is cut between two members lacks only the zeros that should end it.
bool ends_properly(const ArchiveInput& input) {
  if (archive_format(input.get()) == ARCHIVE_FORMAT_ZIP) return true;
  const auto start = std::max<std::int64_t>(input.file().size() - 2 * tar_block, 0);
  return input.file().read_at(start, 2 * tar_block) == std::string(2 * tar_block, '\0');
}

ArchiveIndex read_index(const fs::path& file, const std::function<void()>& progress) {
  ArchiveInput input(file, ArchiveInput::As::archive, 8 * tar_block);
  ArchiveIndex index;
  MemberLinks links;
  archive_entry* entry = nullptr;
  for (int status = 0; (status = input.next(entry)) != ARCHIVE_EOF; progress()) {
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN) {
      add_member(index, links, input, entry, file);
      continue;
    }
    if (index.damage.empty()) index.damage = input.error();
    // After a bad header, libarchive can look for the next one.
    if (status != ARCHIVE_RETRY) break;
  }
  if (index.damage.empty() && !ends_properly(input)) index.damage = "it is cut short";
  follow_links(index, links);
  return index;
}

}  // namespace

bool reads_as_archive(const fs::path& file) {
  bool reads = false;
  with_retries(file, [&] {
    archive_entry* entry = nullptr;
    reads = ArchiveInput(file, ArchiveInput::As::archive, 8 * tar_block).next(entry) == ARCHIVE_OK;
  });
  return reads;
}

bool is_compressed(const fs::path& file) {
  bool compressed = false;
  with_retries(file, [&] {
    const ArchiveInput input(file, ArchiveInput::As::bytes, tar_block);
    compressed = archive_filter_count(input.get()) > 1;
  });
  return compressed;
}

ArchiveIndex index_archive(const fs::path& file, const std::function<void()>& progress) {
  ArchiveIndex index;
  with_retries(file, [&] { index = read_index(file, progress); });
  return index;
}

void decompress(const fs::path& file,
                const std::function<void(std::string_view, std::int64_t)>& write) {
  // A block that meets damage is lost as a whole, so the blocks are small.
  constexpr std::int64_t block = 1 << 16;
  ArchiveInput input(file, ArchiveInput::As::bytes, 16 * block);
  archive_entry* entry = nullptr;
  if (input.next(entry) != ARCHIVE_OK) return;
  for (auto bytes = input.data(block); !bytes.empty(); bytes = input.data(block)) {
    write(bytes, archive_filter_bytes(input.get(), -1));
  }
}

}  // namespace yoke::trainer
