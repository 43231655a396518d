#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <utility>

#include "trainer/data/image.hpp"
#include "trainer/data/jpeg_huffman.hpp"

// jpeglib.h must come after <cstdio> and before jerror.h.
#include <jerror.h>
#include <jpeglib.h>
// clang-format on

namespace yoke::trainer {
namespace {

/// It is safe to throw through libjpeg. It has unwind tables wherever C++ does, and keeps its
/// memory in pools that JpegDecoder frees.
[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  throw std::runtime_error(message.data());
}

/// Many cameras cause harmless warnings. Only these four mean that part of the image is missing.
void throw_if_data_is_missing(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                    code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
    throw_jpeg_error(jpeg);
  }
}

struct JpegDecoder {
  JpegDecoder() {
    jpeg.err = jpeg_std_error(&errors);
    errors.error_exit = throw_jpeg_error;
    errors.emit_message = throw_if_data_is_missing;
    jpeg_create_decompress(&jpeg);
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{};
};

/// Returns the EXIF orientation, from 1 (upright) to 8.
int exif_orientation(const jpeg_decompress_struct& jpeg) {
  for (const auto* marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
        exif_data_new_from_data(marker->data, marker->data_length), exif_data_unref);
    const auto* entry =
        exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
    if (entry != nullptr && entry->size >= 2) {
      return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
    }
  }
  return 1;
}

/// In CMYK as Adobe's programs and Pillow write it, 255 means no ink.
void cmyk_to_rgb(std::vector<std::uint8_t>& pixels) {
  for (std::size_t i = 0; i < pixels.size() / 4; ++i) {
    const int black = pixels[4 * i + 3];
    for (std::size_t c = 0; c < 3; ++c) pixels[3 * i + c] = (pixels[4 * i + c] * black + 127) / 255;
  }
  pixels.resize(pixels.size() / 4 * 3);
}

}  // namespace

Image decode_jpeg(std::string_view file, int least_side, Huffman huffman) {
  JpegDecoder decoder;
  auto& jpeg = decoder.jpeg;
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  check_pixel_count(jpeg.image_width, jpeg.image_height);
  const int orientation = exif_orientation(jpeg);
  const bool cmyk = jpeg.jpeg_color_space == JCS_CMYK || jpeg.jpeg_color_space == JCS_YCCK;
  jpeg.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
  // libjpeg has SIMD code only for scales that are powers of two.
  const auto side = static_cast<int>(std::min(jpeg.image_width, jpeg.image_height));
  jpeg.scale_num = jpeg.scale_denom = 1;
  while (jpeg.scale_denom < 8 && side / static_cast<int>(2 * jpeg.scale_denom) >= least_side) {
    jpeg.scale_denom *= 2;
  }
  // Chroma need not be interpolated if the resize is about to average it away.
  jpeg.do_fancy_upsampling =
      4 * side < 5 * least_side * static_cast<int>(jpeg.scale_denom) ? TRUE : FALSE;
  jpeg_start_decompress(&jpeg);
  const auto replacement = huffman == Huffman::fast ? replace_huffman_decoder(jpeg) : nullptr;

  const std::size_t stride = std::size_t{jpeg.output_width} * jpeg.output_components;
  Image image{static_cast<int>(jpeg.output_width), static_cast<int>(jpeg.output_height),
              std::vector<std::uint8_t>(stride * jpeg.output_height)};
  std::vector<JSAMPROW> rows;
  while (rows.size() < jpeg.output_height) rows.push_back(&image.rgb[stride * rows.size()]);
  while (jpeg.output_scanline < jpeg.output_height) {
    jpeg_read_scanlines(&jpeg, &rows[jpeg.output_scanline],
                        jpeg.output_height - jpeg.output_scanline);
  }
  if (cmyk) cmyk_to_rgb(image.rgb);
  return upright(std::move(image), orientation);
}

}  // namespace yoke::trainer
