// Score and TopK on a GPU. The rules are the same as on the CPU.
//
// For TopK, each query has a floor: the score of its k-th best row so far. The device drops every
// row that scores below the floor. The host merges the few rows that are left, applies the
// exclusions and raises the floors. Each piece scans up to 16 times as many rows as all the pieces
// before it, so a scan of n rows downloads on the order of k log n scores.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embag/kernels/best_matches.h"
#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/cuda/score_job.h"
#include "embag/kernels/cuda/staging.h"

namespace embag::cuda {

// A slot whose input has this many bytes can score rows of `layout`.
int64_t LeastScoreInputBytes(const RowLayout& layout);

// The order of a sum depends only on the rows' format, width and alignment, so equal rows tie.
class ScorePieces final : public Pieces {
 public:
  // `jobs` must outlive this. Small ones share a piece.
  explicit ScorePieces(std::span<const ScoreJob> jobs);

  bool done() const override { return scans_.empty(); }
  absl::StatusOr<Piece> Pack(const Slot& slot) override;
  void Unpack(const Slot& slot) override;

  // Optional. Does the part of the next Pack that calls `list`, for a slot of these sizes, and
  // returns how many bytes of rows the piece will read. No piece leaves state in its slot, so a
  // caller that shares slots can call this without holding one.
  int64_t Prepare(int64_t input_bytes, int64_t output_bytes);

 private:
  // The progress of one job. If its queries do not all fit in a slot, they are split into groups,
  // and each group scans the rows again.
  struct Scan {
    bool in_run() const { return next_place < job->run.rows; }
    int64_t places() const { return job->run.rows + job->task.places; }

    const ScoreJob* job = nullptr;
    int64_t first_query = 0;
    int64_t queries = 0;            // 0 until they are chosen.
    int64_t next_place = 0;         // The run's rows come first.
    double hits_per_row = 0;        // A generous estimate of what the device will report.
    std::vector<BestMatches> best;  // One for each of the queries, in TopK only.
  };

  // What one piece does for a scan.
  struct Part {
    Scan* scan = nullptr;
    int64_t places = 0;
    int64_t most_hits = 0;  // 0 if every score is downloaded.
    int64_t output_offset = 0;
    int64_t output_bytes = 0;
    RowBatch listed;

    int64_t rows() const { return scan->in_run() ? places : std::ssize(listed.rows); }
  };

  static void ChooseQueries(Scan& scan, int64_t input_bytes, int64_t output_bytes);
  // The most that `scan` should do next, with this much room.
  static Part PlanPart(Scan& scan, int64_t input_bytes, int64_t output_bytes);
  static ScoreLaunch StageRows(const Part& part, Staging& staging);
  static void StageQueries(const Part& part, Staging& staging, ScoreLaunch& launch);
  static void TakeScore(const Part& part, int64_t query, int64_t row, float score);
  // Returns false if the device found more hits than the output had room for.
  static bool TakeHits(const Part& part, const std::byte* output);
  static void Advance(Scan& scan, int64_t places);

  std::vector<Scan> scans_;  // Those that are left, last first.
  std::vector<Part> parts_;  // Of the piece that is prepared or running.
};

}  // namespace embag::cuda
