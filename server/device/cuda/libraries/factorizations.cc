#include <vector>

#include "server/device/cuda/libraries/solver.h"

namespace gpuferry::server::on_cuda {
namespace {

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

// The entry points for batches are the faster ones up to these sizes.
constexpr int kMaxBatchedRows = 128;
constexpr int kMaxBatchedSides = 1024;
constexpr int kMaxBatchedEigenRows = 32;
// Its workspace takes about half a MiB for each matrix.
constexpr int kEigenproblemsPerLaunch = 128;
// The triangular solvers' grids have room for only so many right-hand sides.
constexpr int kSidesPerLaunch = 1 << 16;

bool IsBatched(const Batch& a) { return a.count > 1 && a.rows <= kMaxBatchedRows; }

// CUDA queues a copy of up to 64 KiB of addresses without waiting for the stream.
int64_t MatricesPerLaunch(const Batch& a, const Batch& sides = {}) {
  return std::min<int64_t>((int64_t{1} << 32) / a.rows / a.rows / (a.rows + sides.columns), 8192);
}

// Puts the addresses of some matrices on the device.
absl::Status ListAddresses(const Work& work, const Batch& matrices, int64_t first, int64_t count,
                           Area& list) {
  std::vector<void*> addresses(count);
  for (int64_t i = 0; i < count; ++i) addresses[i] = matrices[first + i];
  GF_RETURN_IF_ERROR(list.Reserve(work, count * sizeof(void*)));
  // Pageable memory has been read by the time that this returns.
  return work.Copy(list.data, static_cast<const void*>(addresses.data()), count * sizeof(void*));
}

absl::Status CopyParts(const Work& work, Address to, const Batch& from, int64_t first,
                       int64_t count = 1) {
  return work.Copy(to, from[first], count * from.part_bytes);
}

cusolverEigMode_t JobFor(const Batch& vectors) {
  return vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
}

struct LuOperands {
  explicit LuOperands(const RoutineCall& call)
      : a(call.inputs[0]),
        b(Batch::Optional(call.inputs, 1)),
        lu(call.results[0]),
        pivots(call.results[1]),
        info(call.results[2]),
        x(Batch::Optional(call.results, 3)) {}
  Batch a, b, lu, pivots, info, x;
};

absl::Status QueueBatchedLu(const Work& work, const LuOperands& o) {
  GF_RETURN_IF_ERROR(ClearResults(work));
  GF_ASSIGN_OR_RETURN(const Blas blas, Blas::For(work));
  const int n = o.a.rows;
  Area factors, solutions;
  return InPieces(
      o.a.count, MatricesPerLaunch(o.a, o.b), work.workbench, [&](int64_t i, int64_t count) {
        GF_RETURN_IF_ERROR(CopyParts(work, o.lu[i], o.a, i, count));
        GF_RETURN_IF_ERROR(ListAddresses(work, o.lu, i, count, factors));
        if (o.b) {
          GF_RETURN_IF_ERROR(CopyParts(work, o.x[i], o.b, i, count));
          GF_RETURN_IF_ERROR(ListAddresses(work, o.x, i, count, solutions));
        }
        return blas.Use([&](cublasHandle_t handle) {
          GF_RETURN_IF_ERROR(GF_CALL_TYPED(cublas, getrfBatched, handle, n, factors.data, n,
                                           o.pivots[i], o.info[i], static_cast<int>(count)));
          if (!o.b) return absl::OkStatus();
          int bad_parameter = 0;
          return GF_CALL_TYPED(cublas, getrsBatched, handle, CUBLAS_OP_N, n, o.b.columns,
                               factors.data, n, o.pivots[i], solutions.data, n, &bad_parameter,
                               static_cast<int>(count));
        });
      });
}

}  // namespace

absl::Status Queue(const CholeskyFactor&, const Work& work) {
  const Batch a(work.call.inputs[0]), l(work.call.results[0]), info(work.call.results[1]);
  const int n = a.rows;
  Area list;
  return Solver::ForEachPiece(work, IsBatched(a) ? MatricesPerLaunch(a) : 1,
                              [&](Solver& solver, int64_t i, int count) {
                                GF_RETURN_IF_ERROR(CopyParts(work, l[i], a, i, count));
                                if (IsBatched(a)) {
                                  GF_RETURN_IF_ERROR(ListAddresses(work, l, i, count, list));
                                  return GF_CALL_TYPED(cusolverDn, potrfBatched, solver.handle,
                                                       kLower, n, list.data, n, info[i], count);
                                }
                                return solver.WithElements(
                                    [&](int* size) {
                                      return GF_CALL_TYPED(cusolverDn, potrf_bufferSize,
                                                           solver.handle, kLower, n, l[i], n, size);
                                    },
                                    [&](Address space, int size) {
                                      return GF_CALL_TYPED(cusolverDn, potrf, solver.handle, kLower,
                                                           n, l[i], n, space, size, info[i]);
                                    });
                              });
}

absl::Status Queue(const LuFactor&, const Work& work) {
  const LuOperands o(work.call);
  if (IsBatched(o.a) && o.b.columns <= kMaxBatchedSides) return QueueBatchedLu(work, o);
  const int n = o.a.rows;
  GF_ASSIGN_OR_RETURN(const Address bad_parameter, work.Scratch(sizeof(int)));
  return Solver::ForEachPiece(work, 1, [&](Solver& solver, int64_t i, int) {
    GF_RETURN_IF_ERROR(CopyParts(work, o.lu[i], o.a, i));
    GF_RETURN_IF_ERROR(solver.WithElements(
        [&](int* size) {
          return GF_CALL_TYPED(cusolverDn, getrf_bufferSize, solver.handle, n, n, o.lu[i], n, size);
        },
        [&](Address space, int) {
          return GF_CALL_TYPED(cusolverDn, getrf, solver.handle, n, n, o.lu[i], n, space,
                               o.pivots[i], o.info[i]);
        }));
    if (!o.b) return absl::OkStatus();
    GF_RETURN_IF_ERROR(CopyParts(work, o.x[i], o.b, i));
    return InPieces(o.b.columns, kSidesPerLaunch, work.workbench,
                    [&](int64_t column, int64_t columns) {
                      const Address sides = {o.x[i].bytes + column * n * SizeOf(work.dtype())};
                      return GF_CALL_TYPED(cusolverDn, getrs, solver.handle, CUBLAS_OP_N, n,
                                           static_cast<int>(columns), o.lu[i], n, o.pivots[i],
                                           sides, n, bad_parameter);
                    });
  });
}

absl::Status Queue(const QrFactor&, const Work& work) {
  const Batch a(work.call.inputs[0]), r(work.call.results[0]), tau(work.call.results[1]);
  const Batch q = Batch::Optional(work.call.results, 2);
  const int m = a.rows, n = a.columns, k = tau.rows;
  GF_ASSIGN_OR_RETURN(const Address bad_parameter, work.Scratch(sizeof(int)));
  return Solver::ForEachPiece(work, 1, [&](Solver& solver, int64_t i, int) {
    GF_RETURN_IF_ERROR(CopyParts(work, r[i], a, i));
    GF_RETURN_IF_ERROR(solver.WithElements(
        [&](int* size) {
          return GF_CALL_TYPED(cusolverDn, geqrf_bufferSize, solver.handle, m, n, r[i], m, size);
        },
        [&](Address space, int size) {
          return GF_CALL_TYPED(cusolverDn, geqrf, solver.handle, m, n, r[i], m, tau[i], space, size,
                               bad_parameter);
        }));
    if (!q) return absl::OkStatus();
    GF_RETURN_IF_ERROR(work.Copy(q[i], r[i], std::min(q.part_bytes, r.part_bytes)));
    return solver.WithElements(
        [&](int* size) {
          return GF_CALL_TYPED(cusolverDn, orgqr_bufferSize, solver.handle, m, q.columns, k, q[i],
                               m, tau[i], size);
        },
        [&](Address space, int size) {
          return GF_CALL_TYPED(cusolverDn, orgqr, solver.handle, m, q.columns, k, q[i], m, tau[i],
                               space, size, bad_parameter);
        });
  });
}

absl::Status Queue(const HermitianEigen&, const Work& work) {
  const Batch a(work.call.inputs[0]), w(work.call.results[0]), info(work.call.results[1]);
  const Batch v = Batch::Optional(work.call.results, 2);
  const cudaDataType type = CudaType(work.dtype()), real = CudaType(work.call.results[0].dtype);
  const int n = a.rows;
  const bool batched = a.count > 1 && n <= kMaxBatchedEigenRows;
  Area spare;
  return Solver::ForEachPiece(
      work, batched ? kEigenproblemsPerLaunch : 1, [&](Solver& solver, int64_t i, int count) {
        if (!v) GF_RETURN_IF_ERROR(spare.Reserve(work, count * a.part_bytes));
        const Address copy = v ? v[i] : spare.data;
        GF_RETURN_IF_ERROR(CopyParts(work, copy, a, i, count));
#define GF_EIGH(function, ...)                                                                     \
  GF_CALL(cusolverDn, function, solver.handle, solver.params, JobFor(v), kLower, n, type, copy, n, \
          real, w[i], type, __VA_ARGS__)
        return solver.WithBytes(
            [&](size_t* device, size_t* host) {
              return batched ? GF_EIGH(cusolverDnXsyevBatched_bufferSize, device, host, count)
                             : GF_EIGH(cusolverDnXsyevd_bufferSize, device, host);
            },
            [&](const Solver::Workspace& s) {
              return batched ? GF_EIGH(cusolverDnXsyevBatched, s.device, s.device_bytes, s.host,
                                       s.host_bytes, info[i], count)
                             : GF_EIGH(cusolverDnXsyevd, s.device, s.device_bytes, s.host,
                                       s.host_bytes, info[i]);
            });
#undef GF_EIGH
      });
}

absl::Status Queue(const GeneralEigen&, const Work& work) {
  const Batch a(work.call.inputs[0]), w(work.call.results[0]), info(work.call.results[1]);
  const Batch v = Batch::Optional(work.call.results, 2);
  const cudaDataType type = CudaType(work.dtype()), complex = CudaType(work.call.results[0].dtype);
  const int n = a.rows;
  GF_ASSIGN_OR_RETURN(const Address copy, work.Scratch(a.part_bytes));
  return Solver::ForEachPiece(work, 1, [&](Solver& solver, int64_t i, int) {
    GF_RETURN_IF_ERROR(CopyParts(work, copy, a, i));
    const Address vectors = v ? v[i] : copy;  // Vectors that are not asked for are not written.
#define GF_EIG(function, ...)                                                                   \
  GF_CALL(cusolverDn, function, solver.handle, solver.params, CUSOLVER_EIG_MODE_NOVECTOR,       \
          JobFor(v), n, type, copy, n, complex, w[i], type, vectors, n, type, vectors, n, type, \
          __VA_ARGS__)
    return solver.WithBytes(
        [&](size_t* device, size_t* host) {
          return GF_EIG(cusolverDnXgeev_bufferSize, device, host);
        },
        [&](const Solver::Workspace& s) {
          return GF_EIG(cusolverDnXgeev, s.device, s.device_bytes, s.host, s.host_bytes, info[i]);
        });
#undef GF_EIG
  });
}

absl::Status Queue(const SingularValues&, const Work& work) {
  const Batch a(work.call.inputs[0]), values(work.call.results[0]), info(work.call.results[1]);
  const Batch u = Batch::Optional(work.call.results, 2), vh = Batch::Optional(work.call.results, 3);
  const cudaDataType type = CudaType(work.dtype()), real = CudaType(work.call.results[0].dtype);
  const int m = a.rows, n = a.columns;
  const signed char job = !u ? 'N' : u.columns == m ? 'A' : 'S';
  GF_ASSIGN_OR_RETURN(const Address copy, work.Scratch(a.part_bytes));
  return Solver::ForEachPiece(work, 1, [&](Solver& solver, int64_t i, int) {
    GF_RETURN_IF_ERROR(CopyParts(work, copy, a, i));
#define GF_SVD(function, ...)                                                                      \
  GF_CALL(cusolverDn, function, solver.handle, solver.params, job, job, m, n, type, copy, m, real, \
          values[i], type, u[i], m, type, vh[i], n, type, __VA_ARGS__)
    return solver.WithBytes(
        [&](size_t* device, size_t* host) {
          return GF_SVD(cusolverDnXgesvd_bufferSize, device, host);
        },
        [&](const Solver::Workspace& s) {
          return GF_SVD(cusolverDnXgesvd, s.device, s.device_bytes, s.host, s.host_bytes, info[i]);
        });
#undef GF_SVD
  });
}

}  // namespace gpuferry::server::on_cuda
