// libjpeg branches on each coefficient's length, its kind and the bits that are left, and the CPU
// mispredicts much of that. Here a coefficient takes one look-up, and the only branch that depends
// on it is the end of the block. The format is that of ITU-T T.81, annexes C and F.

#include "trainer/data/jpeg_huffman.hpp"

#if __has_include(<jpegint.h>)

#include <boost/endian/conversion.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <vector>

// clang-format off
#include <jpeglib.h>
#include <jpegint.h>
// clang-format on

namespace yoke::trainer {
namespace {

constexpr int block_size = 64;
constexpr int longest_code = 16;
/// An MCU has at most ten blocks, and a coefficient at most 31 bits.
constexpr std::size_t longest_mcu = 4096;

/// Gives the place in the block of each coefficient. A run past the end lands on the last place, as
/// it does in libjpeg.
constexpr auto zigzag = [] {
  std::array<std::uint8_t, 2 * block_size> places{};
  places.fill(block_size - 1);
  for (int k = 0, diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(0, diagonal - 7); i <= std::min(diagonal, 7); ++i) {
      places[k++] = diagonal % 2 == 1 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i;
    }
  }
  return places;
}();

/// A Huffman code, and the bits of the value that follow it.
struct Symbol {
  std::uint8_t all_bits = 0, code_bits = 0, value_bits = 0;
  /// How far it moves along the zigzag. The end of a block is a zero beyond the last place.
  std::uint8_t advance = 0;
};

class HuffmanTable {
 public:
  /// libjpeg has checked that the lengths make a prefix code.
  explicit HuffmanTable(const JHUFF_TBL& table) {
    const auto* meaning = table.huffval;
    std::uint32_t code = 0;  // It is padded to the longest length.
    for (int length = 1; length <= longest_code; ++length) {
      for (int i = 0; i < table.bits[length]; ++i, ++meaning) {
        const int zeros = *meaning >> 4, size = *meaning & 15;
        const Symbol symbol{static_cast<std::uint8_t>(length + size),
                            static_cast<std::uint8_t>(length), static_cast<std::uint8_t>(size),
                            static_cast<std::uint8_t>(size == 0 && zeros < 15 ? 64 : zeros + 1)};
        const auto patterns = 1U << (longest_code - length);
        if (length <= short_bits) {
          std::fill_n(&short_[code >> extra_bits], patterns >> extra_bits, symbol);
          first_long_ = code + patterns;
        } else {
          long_.insert(long_.end(), patterns, symbol);
        }
        code += patterns;
      }
    }
  }

  /// Returns the symbol at the top of `bits`.
  [[nodiscard]] Symbol find(std::uint64_t bits) const {
    const auto symbol = short_[bits >> (64 - short_bits)];
    if (symbol.all_bits != 0) [[likely]] {
      return symbol;
    }
    const auto index = (bits >> (64 - longest_code)) - first_long_;
    if (index >= long_.size()) throw IrregularJpeg();
    return long_[index];
  }

 private:
  static constexpr int short_bits = 10, extra_bits = longest_code - short_bits;
  std::array<Symbol, 1 << short_bits> short_{};
  std::uint32_t first_long_ = 0;
  std::vector<Symbol> long_;
};

/// Reads a stream that has eight bytes to spare. It always holds the whole of the next code.
class BitReader {
 public:
  explicit BitReader(const std::uint8_t* stream) : next_(stream) { refill(); }

  [[nodiscard]] std::uint64_t peek() const { return bits_; }

  /// Refills after the symbol's look-up, so that the look-up need not wait for it.
  int take_value(Symbol symbol) {
    refill();
    const auto value = bits_ << symbol.code_bits;
    bits_ <<= symbol.all_bits;
    count_ -= symbol.all_bits;
    // A negative value is stored as the complement of its magnitude, so its top bit is 0.
    const std::uint64_t negative = (value >> 63) - 1;
    const auto magnitude = (value ^ negative) >> 1 >> (63 - symbol.value_bits);
    return static_cast<int>((magnitude ^ negative) - negative);
  }

  [[nodiscard]] bool is_past(const std::uint8_t* end) const { return next_ - count_ / 8 > end; }

 private:
  void refill() {
    bits_ |= boost::endian::load_big_u64(next_) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

  const std::uint8_t* next_;
  std::uint64_t bits_ = 0;
  unsigned count_ = 0;
};

class ScanDecoder {
 public:
  explicit ScanDecoder(const jpeg_decompress_struct& jpeg)
      : file_(jpeg.src->next_input_byte),
        file_end_(file_ + jpeg.src->bytes_in_buffer),
        stream_(jpeg.src->bytes_in_buffer + longest_mcu) {
    for (int i = 0; i < jpeg.comps_in_scan; ++i) {
      const auto& component = *jpeg.cur_comp_info[i];
      components_[i].dc = &table(dc_tables_, jpeg.dc_huff_tbl_ptrs, component.dc_tbl_no);
      components_[i].ac = &table(ac_tables_, jpeg.ac_huff_tbl_ptrs, component.ac_tbl_no);
    }
    begin_interval();
  }

  /// Fills in the blocks, which libjpeg has set to zero.
  void decode_mcu(const jpeg_decompress_struct& jpeg, const JBLOCKROW* blocks) {
    if (jpeg.restart_interval != 0 && mcus_in_interval_++ == jpeg.restart_interval) restart();
    auto reader = reader_;  // A local copy stays in registers.
    for (int i = 0; i < jpeg.blocks_in_MCU; ++i) {
      auto& [dc, ac, mean] = components_[jpeg.MCU_membership[i]];
      JCOEF* block = *blocks[i];
      block[0] = mean = static_cast<JCOEF>(mean + reader.take_value(dc->find(reader.peek())));
      const auto& of_ac = *ac;
      for (unsigned k = 0; k < block_size - 1;) {
        const auto symbol = of_ac.find(reader.peek());
        k += symbol.advance;
        block[zigzag[k]] = static_cast<JCOEF>(reader.take_value(symbol));
      }
    }
    if (reader.is_past(stream_end_)) throw IrregularJpeg();
    reader_ = reader;
  }

 private:
  using Tables = std::array<std::optional<HuffmanTable>, NUM_HUFF_TBLS>;

  struct Component {
    const HuffmanTable *dc = nullptr, *ac = nullptr;
    JCOEF mean = 0;  ///< This is the DC coefficient of its last block.
  };

  static const HuffmanTable& table(Tables& made, JHUFF_TBL* const* stored, int number) {
    return made[number] ? *made[number] : made[number].emplace(*stored[number]);
  }

  /// Copies the file up to its next marker into the stream, without the zero after each 0xFF.
  void begin_interval() {
    for (stream_end_ = stream_.data();;) {
      const auto* mark =
          static_cast<const std::uint8_t*>(std::memchr(file_, 0xFF, file_end_ - file_));
      if (mark == nullptr || mark + 1 == file_end_ || mark[1] == 0xFF) throw IrregularJpeg();
      marker_ = mark[1];
      stream_end_ = std::copy(file_, marker_ == 0 ? mark + 1 : mark, stream_end_);
      file_ = mark + 2;
      if (marker_ != 0) break;
    }
    reader_ = BitReader(stream_.data());
  }

  void restart() {
    if (marker_ != JPEG_RST0 + restarts_++ % 8) throw IrregularJpeg();
    begin_interval();
    mcus_in_interval_ = 1;
    for (auto& component : components_) component.mean = 0;
  }

  const std::uint8_t *file_, *file_end_;
  std::vector<std::uint8_t> stream_;
  std::uint8_t* stream_end_ = nullptr;
  BitReader reader_{stream_.data()};
  int marker_ = 0, restarts_ = 0;
  unsigned mcus_in_interval_ = 0;
  Tables dc_tables_, ac_tables_;
  std::array<Component, MAX_COMPS_IN_SCAN> components_;
};

}  // namespace

std::shared_ptr<void> replace_huffman_decoder(jpeg_decompress_struct& jpeg) {
  const bool is_baseline = jpeg.data_precision == 8 && jpeg.Ss == 0 && jpeg.Se == block_size - 1 &&
                           !jpeg.arith_code && !jpeg_has_multiple_scans(&jpeg);
  if (!is_baseline) return nullptr;
  auto decoder = std::make_shared<ScanDecoder>(jpeg);
  jpeg.client_data = decoder.get();
  jpeg.entropy->decode_mcu = [](j_decompress_ptr from, JBLOCKROW* blocks) -> boolean {
    static_cast<ScanDecoder*>(from->client_data)->decode_mcu(*from, blocks);
    return TRUE;
  };
  return decoder;
}

}  // namespace yoke::trainer

#else

std::shared_ptr<void> yoke::trainer::replace_huffman_decoder(jpeg_decompress_struct& /*jpeg*/) {
  return nullptr;
}

#endif
