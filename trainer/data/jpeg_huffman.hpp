#pragma once

#include <exception>
#include <memory>

struct jpeg_decompress_struct;

namespace yoke::trainer {

/// The file is damaged or unusual, and libjpeg's own decoder must judge it.
struct IrregularJpeg : std::exception {};

/// Replaces the Huffman decoding of a baseline JPEG, which takes most of libjpeg's time, and gives
/// the same coefficients. Call it after jpeg_start_decompress() on a file in memory, and keep the
/// result until the rows are read. Reading them may then throw IrregularJpeg.
///
/// It changes nothing and returns null for other kinds of JPEG, or if the build had no jpegint.h.
std::shared_ptr<void> replace_huffman_decoder(jpeg_decompress_struct& jpeg);

}  // namespace yoke::trainer
