# The toolchain and libraries. scripts/build installs them; nothing needs root.
name: gpuferry
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - binutils # ar and strip under their plain names
  - sysroot_linux-64=2.28 # the oldest glibc that the binaries run on
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcufft-dev
  - libcusolver-dev
  - openblas=0.3 # with LAPACKE, for the CPU backend
  - libgrpc=1.83 # also fixes the versions of Protobuf and Abseil
  - libprotobuf
  - libabseil
  - zlib
  - cli11=2.7
  - nlohmann_json=3.12
  - openssl=3
  - prometheus-cpp=1.3
  - patchelf=0.19
  # Tests and linters
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22.1
  - clang-22=22.1 # has the compiler headers that clang-tidy needs
  - buf=1.66
  - grpcurl=1.9
  - shellcheck=0.11
  - ruff=0.16
  - mypy=1.20
  - python=3.12
  - numpy=2.5
  - pytest=9.1
  - pip
  - pip:
      - grpcio==1.84.*
      - protobuf==7.36.*
      - grpcio-tools==1.84.*
      - hatchling==1.33.*
      - types-grpcio==1.85.*
      - types-protobuf==7.37.*
      # Other people's code, which the tests run on gpuferry.numpy
      - dask[distributed]==2026.11.*
      - scikit-learn==1.9.*
      - scipy==1.17.*
