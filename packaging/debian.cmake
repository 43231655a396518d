# This file tells cpack how to make a deb of each component.

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The yoke developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Data-parallel training on Slurm")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# Slurm loads only plugins of its own release (YY.MM). SchedMD and Debian name its packages
# differently.
file(STRINGS ${SLURM_INCLUDE_DIR}/slurm/slurm_version.h define
  REGEX "^#define SLURM_VERSION_NUMBER")
string(REGEX MATCH "0x[0-9a-fA-F]+" number "${define}")
math(EXPR year "${number} >> 16")
math(EXPR month "(${number} >> 8) & 255")
math(EXPR next_month "${month} + 1")
foreach(bound ">= ${year}.${month}~" "<< ${year}.${next_month}~")
  list(APPEND slurm "slurm-wlm-basic-plugins (${bound}) | slurm-smd (${bound})")
endforeach()
list(JOIN slurm ", " slurm)

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME yoke)
set(CPACK_DEBIAN_TOOLS_PACKAGE_DEPENDS "${slurm}, libhwloc-plugins")
set(CPACK_DEBIAN_TOOLS_PACKAGE_RECOMMENDS "libyoke, slurm-wlm-plugins | slurm-smd")
set(CPACK_DEBIAN_TOOLS_DESCRIPTION
  "The SPANK plugin, which this package does not enable, and yrun and yoke.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME libyoke)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_DEPENDS "yoke (>= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION
  "The library that joins ranks through PMIx, UCX and NCCL, with its headers.")
set(CPACK_DEBIAN_TRAINER_PACKAGE_NAME yoke-trainer)
# The trainer and libyoke_torch use libyoke's run controller, which is not a released interface.
set(CPACK_DEBIAN_TRAINER_PACKAGE_DEPENDS
  "libyoke (>= ${PROJECT_VERSION}), libyoke (<< ${PROJECT_VERSION}+)")
set(CPACK_DEBIAN_TRAINER_DESCRIPTION
  "The trainer and libyoke_torch. They need PyTorch in ${YOKE_TORCH}.")

# The release of Slurm is part of the version, so that apt sees a rebuild as an upgrade.
set(CPACK_DEBIAN_PACKAGE_RELEASE slurm${year}.${month})
include(CPack)
