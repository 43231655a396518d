# nccl.h includes CUDA's headers for half-precision types. Those need one of the toolkit's, which the wheels of some
# PyTorch releases lack. Sets `result` to the compiler's options: where that header is, looking under the other arguments
# first; or else definitions that leave the types out, as NCCL's own declarations have no use for them.
function(yoke_options_for_half_types result)
  find_path(yoke_cccl_folder nv/target HINTS ${ARGN} $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include include/cccl NO_CACHE)
  if(yoke_cccl_folder)
    set(${result} -idirafter${yoke_cccl_folder} PARENT_SCOPE)
  else()
    set(${result} -D__CUDA_FP16_H__ -D__CUDA_BF16_H__ -D__CUDA_FP8_H__ -D__CUDA_BF16_TYPES_EXIST__ PARENT_SCOPE)
  endif()
endfunction()
