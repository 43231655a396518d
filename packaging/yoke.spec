# Rebuild this package against the site's own Slurm, from an archive of the sources:
#
#   git archive --prefix=yoke-VERSION/ -o yoke-VERSION.tar.gz HEAD
#   rpmbuild -tb yoke-VERSION.tar.gz [--define 'torch FOLDER']
#
# If `torch` names the folder of a LibTorch that all nodes have, rpmbuild also makes yoke-trainer.

# Before slurm-devel is installed, as when only the source rpm is made, slurm_release is 0.00.
%global slurm_header %{_includedir}/slurm/slurm_version.h
%global slurm_number %(sed -n 's/^#define SLURM_VERSION_NUMBER *//p' %{slurm_header} 2>/dev/null)
%global slurm_release %(number=%{slurm_number}; printf '%%d.%%02d' $((number >> 16)) $((number >> 8 & 255)))
%global debug_package %{nil}
# The programs find these libraries in PyTorch's folder, by a path that is built in.
%global __requires_exclude ^lib(torch|c10|cudart|nccl).*$
%global __brp_check_rpaths %{nil}

Name:           yoke
Version:        0.1.0
Release:        1.slurm%{slurm_release}%{?dist}
Summary:        Slurm plugin and launcher that start one rank on each GPU
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  cmake >= 3.22, gcc-c++ >= 12, libstdc++-static, ninja-build, slurm, slurm-devel
BuildRequires:  boost-devel, fmt-devel, hwloc-devel, json-devel, pmix-devel, ucx-devel, zlib-devel
%{?torch:BuildRequires: highway-devel, libarchive-devel, libexif-devel}
%{?torch:BuildRequires: libjpeg-turbo-devel, libpng-devel, libwebp-devel, libtiff-devel}
# Slurm loads only plugins of its own release.
Requires:       slurm >= %{slurm_release}, slurm < %{slurm_release}.999
Recommends:     libyoke

%description
The SPANK plugin, yrun and yoke. To enable the plugin, link
%{_datadir}/yoke/yoke.conf into /etc/slurm/plugstack.conf.d.

%package -n libyoke
Summary:        Library that joins ranks through PMIx, UCX and NCCL
Requires:       yoke >= %{version}

%description -n libyoke
All that a rank needs, without LibTorch, and its headers.

%if 0%{?torch:1}
%package trainer
Summary:        Data-parallel trainer of image classifiers
Requires:       libyoke = %{version}

%description trainer
The trainer and libyoke_torch. They need PyTorch in %{torch}.
%endif

%prep
%setup -q

%build
cmake --preset default -DCMAKE_INSTALL_PREFIX=%{_prefix} \
  %{?torch:-DYOKE_TORCH=%{torch}} %{!?torch:-DYOKE_TRAINER=OFF}
cmake --build build %{?_smp_mflags}

%install
for component in tools runtime %{?torch:trainer}; do
  DESTDIR=%{buildroot} cmake --install build --strip --component $component
  # Man pages get a suffix when they are compressed.
  sed '/\/man\//s/$/*/' build/install_manifest_$component.txt >$component.files
done

%files -f tools.files
%dir %{_prefix}/libexec/yoke
%dir %{_prefix}/libexec/yoke/python
%dir %{_prefix}/libexec/yoke/python/yoke_watch
%dir %{_datadir}/yoke
%dir %{_datadir}/doc/yoke
%dir %{_datadir}/modulefiles/yoke

%files -n libyoke -f runtime.files

%if 0%{?torch:1}
%files trainer -f trainer.files
%endif
