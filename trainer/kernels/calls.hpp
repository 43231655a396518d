#pragma once

// The arguments of each fused kernel, which are the same on a CPU and on a GPU. NVRTC compiles this
// file too, and has no standard headers.
//
// A `void*` points to dense numbers of the backend's type, with channels last. Such a tensor starts
// on a multiple of 16 bytes, and keeps to the three limits below.
// Every kernel computes in float, and adds in an order that depends only on the shapes.

namespace yoke::trainer::kernels {

constexpr int channel_multiple = 4;
constexpr int most_channels = 16384;
constexpr int most_numbers = 1 << 30;  ///< Indexes have 32 bits, and may pass the end a little.

enum class Activation { none, relu, relu6, selu };

/// A batch is seen as a matrix with a row for each pixel.
struct Rows {
  int count, channels;
};

/// Maps x to (x - mean) / sqrt(variance + epsilon) * weight + bias in each channel. If `weight` is
/// null, it only adds the bias.
struct Affine {
  const float *weight, *bias, *mean, *variance;
  float epsilon;
};

/// Finds each channel's mean and biased variance, and updates the running ones. It needs two rows.
struct Statistics {
  Rows rows;
  const void* x;
  float *mean, *variance, *running_mean, *running_variance;
  float momentum;
};

/// Computes y = activation(affine(x) + skip). `skip` may be null, and `y` may be `x`.
struct Normalise {
  Rows rows;
  const void *x, *skip;
  Affine affine;
  Activation activation;
  void* y;
};

/// Takes the gradient back through a Normalise's activation, and sums it for the parameters.
struct GradientSums {
  Rows rows;
  const void* x;  ///< It is null if there is only a bias.
  const void* y;  ///< If it is null, there was no skip, and it is computed again from x.
  const void* gradient;
  const void* second;  ///< This is another reader's gradient, which is added, or null.
  Affine affine;
  Activation activation;
  void* inner;        ///< Unless it is null, this gets the gradient at the activation's input.
  float* for_weight;  ///< It is null if there is only a bias.
  float* for_bias;
};

/// Finishes batch norm's backward pass. If `gradient` is an `inner`, there is no activation left.
struct InputGradient {
  Rows rows;
  const void *x, *gradient;
  Affine affine;
  Activation activation;
  const float *for_weight, *for_bias;
  void* for_x;
};

/// Describes square windows that slide over images.
struct Windows {
  int images, channels, height, width, out_height, out_width;
  int kernel, stride, padding, dilation;
};

/// `places` gets the position of each maximum in its window. There is no dilation.
struct MaxPool {
  Windows windows;
  const void* x;
  void* y;
  unsigned char* places;
};

struct MaxPoolGradient {
  Windows windows;
  const void* gradient;
  const unsigned char* places;
  void* for_x;
};

/// Convolves each channel with its own 3x3 filter. The padding equals the dilation. Either the
/// stride or the dilation may be 2. The `transposed` convolution gives the input's gradient.
struct Depthwise {
  Windows windows;
  const void *from, *weight;
  void* to;
  bool transposed;
};

struct DepthwiseWeightGradient {
  Windows windows;
  const void *x, *gradient;
  void* for_weight;
};

constexpr int winograd_channel_multiple = 16;

/// Convolves with 3x3 filters, a stride of 1 and a padding of 1. Only CPUs have this kernel and the
/// next. Both counts of channels are multiples of 16.
struct Winograd {
  Windows windows;
  int out_channels;
  const void *from, *weight;
  void* to;
  bool transposed;
};

struct WinogradWeightGradient {
  Windows windows;
  int out_channels;
  const void *x, *gradient;
  void* for_weight;
};

/// Gathers, augments and normalises a batch, as BatchTransform describes. It takes any number of
/// channels, and repeats a grey source for each.
struct Images {
  int count, height, width, source_channels, channels;
  const unsigned char* pixels;
  // These are rows of the table of choices. Those of a stage that is left out are null.
  const long *stored_index, *top, *left, *direction, *cutout_row, *cutout_column;
  const float *gain, *offset;
  void* images;
  bool as_floats;  ///< `images` holds floats, whatever the backend's type is.
};

}  // namespace yoke::trainer::kernels
