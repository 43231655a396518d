#pragma once

// These functions find images to classify, whether or not they have labels. They throw
// std::invalid_argument, or ReadFailure.

#include "trainer/data/listing.hpp"
#include "trainer/data/source.hpp"
#include "trainer/data/stage.hpp"

namespace yoke::trainer {

/// One image, or any folder that has images at some depth, is of the kind `folder`.
Source identify_images(const std::string& path, const std::function<void()>& progress);

/// Lists every image of a source that is not arrays. All get label 0, and none is for training.
Listing list_images(const Source& source, const Stage& stage,
                    const std::function<void()>& progress);

}  // namespace yoke::trainer
