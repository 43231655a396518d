# nccl.h includes CUDA's headers for half-precision types. Those headers need the toolkit's
# nv/target, which the wheels of some PyTorch releases lack.
#
# This function sets `result` to a compiler option that adds the folder of nv/target, which it looks
# for under its other arguments first. If the header is missing, `result` holds definitions that
# leave the half-precision types out, because NCCL's own declarations do not use them.
function(yoke_options_for_half_types result)
  find_path(yoke_cccl_folder nv/target
    HINTS ${ARGN} $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include include/cccl NO_CACHE)
  if(yoke_cccl_folder)
    set(${result} -idirafter${yoke_cccl_folder} PARENT_SCOPE)
  else()
    set(${result}
      -D__CUDA_FP16_H__ -D__CUDA_BF16_H__ -D__CUDA_FP8_H__ -D__CUDA_BF16_TYPES_EXIST__ PARENT_SCOPE)
  endif()
endfunction()
