#include <lapacke.h>

#include <cstring>
#include <functional>

#include "server/device/cpu/libraries/openblas.h"
#include "server/device/cpu/libraries/routines.h"

// Declares `name`: LAPACKE's function for the dtype, which takes its workspace from the caller.
#define GF_LAPACK(name, declared_as, pattern)                                 \
  GF_ASSIGN_OR_RETURN(auto* const name,                                       \
                      FindInOpenBlas<decltype(LAPACKE_##declared_as##_work)>( \
                          std::string("LAPACKE_?") + (pattern) + "_work", work.dtype()))

namespace gpuferry::server::on_cpu {
namespace {

constexpr int kByColumns = LAPACK_COL_MAJOR;
constexpr int64_t kWorkPerTask = int64_t{1} << 24;

uint64_t RealSize(Dtype dtype) { return SizeOf(PartType(dtype)); }
void CopyPart(Address to, const Batch& from, int64_t i) {
  std::memcpy(to, from[i], from.part_bytes);
}
int& InfoOf(const Batch& info, int64_t i) { return *static_cast<int*>(info[i]); }

// Calls `factor` for each matrix of the batch, whose results start as zeros: LAPACK may stop early.
absl::Status ForEachMatrix(const Work& work, const std::function<void(int64_t)>& factor) {
  const Batch a(work.call.inputs[0]);
  const std::vector<Batch> results(work.call.results.begin(), work.call.results.end());
  uint64_t bytes = 1024;
  for (const Batch& result : results) bytes += result.part_bytes;
  const int64_t cost = static_cast<int64_t>(bytes / 8) * std::min(a.rows, a.columns) + a.rows;
  return InPieces(a.count, kWorkPerTask / cost, work.workbench, [&](int64_t first, int64_t count) {
    return work.enqueue([=] {
      for (const Batch& result : results) std::memset(result[first], 0, count * result.part_bytes);
      const OpenBlasTurn turn;
      for (int64_t i = first; i < first + count; ++i) factor(i);
    });
  });
}

struct Workspace {
  // A question is answered in the further workspaces too, whose memory earlier tasks may still use.
  Address Further(Address scratch) const { return size < 0 ? Address{data.bytes + 16} : scratch; }

  Address data;
  int size;  // in elements; -1 asks how many are needed
};

// `call` touches nothing but the workspace when it is asked for its size.
absl::StatusOr<Workspace> WorkspaceFor(const Work& work, absl::FunctionRef<void(Workspace)> call) {
  alignas(16) std::byte answer[32] = {};
  call({{answer}, -1});
  float single = 0;
  double size = 0;
  std::memcpy(&single, answer, sizeof single);
  std::memcpy(&size, answer, sizeof size);
  if (RealSize(work.dtype()) == sizeof single)
    size = single * (1 + 0x1p-22);  // It may have been rounded down.
  if (const bool fits = size >= 0 && size < INT32_MAX; !fits) {
    return absl::ResourceExhaustedError(
        "the matrix needs a larger workspace than LAPACK can count");
  }
  const int elements = static_cast<int>(size) + 1;
  GF_ASSIGN_OR_RETURN(const Address data, work.Scratch(elements * SizeOf(work.dtype())));
  return Workspace{data, elements};
}

// `factor` overwrites the matrix that it is given, which is a copy, and returns LAPACK's info.
absl::Status SolveIteratively(const Work& work, const Batch& copies,
                              const std::function<int(Address, int64_t, Workspace)>& factor) {
  const Batch a(work.call.inputs[0]);
  const Batch info(work.call.results[1]);
  Batch to = copies;
  if (!to) {
    GF_ASSIGN_OR_RETURN(to.data, work.workbench.Scratch(a.part_bytes));
  }
  GF_ASSIGN_OR_RETURN(const Workspace space,
                      WorkspaceFor(work, [&](Workspace query) { factor(to[0], 0, query); }));
  return ForEachMatrix(work, [=](int64_t i) {
    CopyPart(to[i], a, i);
    InfoOf(info, i) = factor(to[i], i, space);
  });
}

}  // namespace

absl::Status Queue(const CholeskyFactor&, const Work& work) {
  GF_LAPACK(potrf, spotrf, "potrf");
  const Batch a(work.call.inputs[0]), l(work.call.results[0]), info(work.call.results[1]);
  return ForEachMatrix(work, [=](int64_t i) {
    CopyPart(l[i], a, i);
    InfoOf(info, i) = potrf(kByColumns, 'L', a.rows, l[i], a.rows);
  });
}

absl::Status Queue(const LuFactor&, const Work& work) {
  GF_LAPACK(getrf, sgetrf, "getrf");
  GF_LAPACK(getrs, sgetrs, "getrs");
  const auto& [routine, inputs, results] = work.call;
  const Batch a(inputs[0]), lu(results[0]), pivots(results[1]), info(results[2]);
  const Batch b = Batch::Optional(inputs, 1), x = Batch::Optional(results, 3);
  return ForEachMatrix(work, [=, n = a.rows](int64_t i) {
    CopyPart(lu[i], a, i);
    InfoOf(info, i) = getrf(kByColumns, n, n, lu[i], n, pivots[i]);
    if (!b || InfoOf(info, i) != 0) return;
    CopyPart(x[i], b, i);
    getrs(kByColumns, 'N', n, b.columns, lu[i], n, pivots[i], x[i], n);
  });
}

absl::Status Queue(const QrFactor&, const Work& work) {
  GF_LAPACK(geqrf, sgeqrf, "geqrf");
  GF_LAPACK(orgqr, sorgqr, IsComplex(work.dtype()) ? "ungqr" : "orgqr");
  const Batch a(work.call.inputs[0]), r(work.call.results[0]), tau(work.call.results[1]);
  const Batch q = Batch::Optional(work.call.results, 2);
  const int m = a.rows, k = tau.rows;
  const auto reflect = [=](int64_t i, Workspace space) {
    geqrf(kByColumns, m, a.columns, r[i], m, tau[i], space.data, space.size);
  };
  const auto expand = [=](int64_t i, Workspace space) {
    if (q) orgqr(kByColumns, m, q.columns, k, q[i], m, tau[i], space.data, space.size);
  };
  GF_ASSIGN_OR_RETURN(const Workspace first, WorkspaceFor(work, std::bind_front(reflect, 0)));
  GF_ASSIGN_OR_RETURN(const Workspace second, WorkspaceFor(work, std::bind_front(expand, 0)));
  return ForEachMatrix(work, [=](int64_t i) {
    CopyPart(r[i], a, i);
    reflect(i, first);
    if (q) std::memcpy(q[i], r[i], std::min(q.part_bytes, r.part_bytes));
    expand(i, second);
  });
}

absl::Status Queue(const HermitianEigen&, const Work& work) {
  const Batch w(work.call.results[0]), v = Batch::Optional(work.call.results, 2);
  const int n = w.rows;
  const char job = v ? 'V' : 'N';
  // The documented sizes.
  const int integer_count = 3 + 5 * n, real_count = v ? 1 + 5 * n + 2 * n * n : n;
  GF_ASSIGN_OR_RETURN(const Address integers, work.Scratch(integer_count * sizeof(int)));
  if (!IsComplex(work.dtype())) {
    GF_LAPACK(syevd, ssyevd, "syevd");
    return SolveIteratively(work, v, [=](Address a, int64_t i, Workspace space) {
      return syevd(kByColumns, job, 'L', n, a, n, w[i], space.data, space.size,
                   space.Further(integers), integer_count);
    });
  }
  GF_LAPACK(heevd, cheevd, "heevd");
  GF_ASSIGN_OR_RETURN(const Address reals, work.Scratch(real_count * RealSize(work.dtype())));
  return SolveIteratively(work, v, [=](Address a, int64_t i, Workspace space) {
    return heevd(kByColumns, job, 'L', n, a, n, w[i], space.data, space.size, space.Further(reals),
                 real_count, space.Further(integers), integer_count);
  });
}

absl::Status Queue(const GeneralEigen&, const Work& work) {
  const Batch w(work.call.results[0]), v = Batch::Optional(work.call.results, 2);
  const int n = w.rows;
  const char job = v ? 'V' : 'N';
  const uint64_t real = RealSize(work.dtype());
  GF_ASSIGN_OR_RETURN(const Address reals, work.Scratch(real * 2 * n));
  if (IsComplex(work.dtype())) {
    GF_LAPACK(geev, cgeev, "geev");
    return SolveIteratively(work, {}, [=](Address a, int64_t i, Workspace space) {
      return geev(kByColumns, 'N', job, n, a, n, w[i], nullptr, 1, v[i], n, space.data, space.size,
                  space.Further(reals));
    });
  }
  GF_LAPACK(geev, sgeev, "geev");
  return SolveIteratively(work, {}, [=](Address a, int64_t i, Workspace space) {
    const int info = geev(kByColumns, 'N', job, n, a, n, reals, Address{reals.bytes + n * real},
                          nullptr, 1, v[i], n, space.data, space.size);
    if (space.size < 0 || info != 0) return info;
    // The real parts come first, and then the imaginary ones.
    for (int part = 0; part < 2 * n; ++part) {
      std::memcpy(w[i].bytes + part * real, reals.bytes + (part % 2 * n + part / 2) * real, real);
    }
    return 0;
  });
}

absl::Status Queue(const SingularValues&, const Work& work) {
  const Batch shape(work.call.inputs[0]), s(work.call.results[0]);
  const Batch u = Batch::Optional(work.call.results, 2), vh = Batch::Optional(work.call.results, 3);
  const int m = shape.rows, n = shape.columns;
  const char job = !u ? 'N' : u.columns == n ? 'S' : 'A';
  GF_ASSIGN_OR_RETURN(const Address integers, work.Scratch(sizeof(int) * 8 * n));
  if (!IsComplex(work.dtype())) {
    GF_LAPACK(gesdd, sgesdd, "gesdd");
    return SolveIteratively(work, {}, [=](Address a, int64_t i, Workspace space) {
      return gesdd(kByColumns, job, m, n, a, m, s[i], u[i], m, vh[i], n, space.data, space.size,
                   space.Further(integers));
    });
  }
  GF_LAPACK(gesdd, cgesdd, "gesdd");
  const uint64_t real_count = int64_t{n} * (u ? std::max(5 * n + 7, 2 * m + 2 * n + 1) : 7);
  GF_ASSIGN_OR_RETURN(const Address reals, work.Scratch(real_count * RealSize(work.dtype())));
  return SolveIteratively(work, {}, [=](Address a, int64_t i, Workspace space) {
    return gesdd(kByColumns, job, m, n, a, m, s[i], u[i], m, vh[i], n, space.data, space.size,
                 space.Further(reals), space.Further(integers));
  });
}

}  // namespace gpuferry::server::on_cpu
