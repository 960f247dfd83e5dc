#include "embag/kernels/cuda/score_pieces.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/element/host_device.h"

namespace embag::cuda {
namespace {

// A piece costs a round trip, and a larger one brings more hits: about k times its growth.
constexpr int64_t kGrowth = 16;
constexpr int64_t kFirstRows = 4096;

// A few milliseconds, after which a call that has been abandoned can stop.
constexpr int64_t kMostBytesRead = int64_t{4} << 30;
// So that the kernel can index a part's scores with 32 bits.
constexpr int64_t kMostScores = int64_t{1} << 30;

// For padding, and for the copy that clears a part's count of hits.
constexpr int64_t kSpareInputBytes = 128;
constexpr int64_t kListedRowBytes = sizeof(RowAddress) + sizeof(float);
constexpr int64_t kScoreBytes = sizeof(float);
constexpr int64_t kHitBytes = sizeof(ScoreHit);
constexpr int64_t kHitCountBytes = sizeof(uint32_t);

// The size of one query and its floor.
int64_t QueryBytes(const RowLayout& layout) { return (layout.width + 1) * kScoreBytes; }

// The kernel reads a row again, from its cache, for every four queries.
int64_t BytesReadPerRow(const RowLayout& layout, int64_t queries) {
  return std::max<int64_t>(layout.row_bytes(), 1) * DivideUp(queries, 4);
}

void ScaleToUnitLength(std::span<float> query) {
  const double factor = InverseLength(query);
  for (float& value : query) value = static_cast<float>(value * factor);
}

}  // namespace

int64_t LeastScoreInputBytes(const RowLayout& layout) {
  return QueryBytes(layout) + kSpareInputBytes + kListedRowBytes;
}

ScorePieces::ScorePieces(std::span<const ScoreJob> jobs) {
  for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
    const Scan scan = {.job = &*job};
    if (job->task.query_count > 0 && scan.places() > 0) scans_.push_back(scan);
  }
}

int64_t ScorePieces::Prepare(int64_t input_bytes, int64_t output_bytes) {
  int64_t input_taken = 0;
  int64_t output_taken = 0;
  int64_t bytes_read = 0;
  for (auto scan = scans_.rbegin(); scan != scans_.rend(); ++scan) {
    const ScoreJob& job = *scan->job;
    if (LeastScoreInputBytes(job.task.layout) > input_bytes) break;
    if (scan->queries == 0) ChooseQueries(*scan, input_bytes, output_bytes);
    Part part = PlanPart(*scan, input_bytes, output_bytes);
    input_taken += kSpareInputBytes + scan->queries * QueryBytes(job.task.layout) +
                   (scan->in_run() ? 0 : part.places * kListedRowBytes);
    part.output_offset = std::exchange(output_taken, output_taken + part.output_bytes);
    if (input_taken > input_bytes || output_taken > output_bytes) break;
    if (const int64_t begin = scan->next_place - job.run.rows; begin >= 0) {
      job.task.list(begin, begin + part.places, part.listed);
    }
    bytes_read += part.rows() * BytesReadPerRow(job.task.layout, scan->queries);
    parts_.push_back(std::move(part));
  }
  return bytes_read;
}

absl::StatusOr<Piece> ScorePieces::Pack(const Slot& slot) {
  if (parts_.empty()) Prepare(slot.input.bytes, slot.output.bytes);
  if (parts_.empty() && !done()) {
    const RowLayout& layout = scans_.back().job->task.layout;
    return absl::ResourceExhaustedError(
        absl::StrCat("scoring rows of width ", layout.width, " on the GPU needs buffers of ",
                     LeastScoreInputBytes(layout), " bytes, but they have ", slot.input.bytes,
                     "; keep the table on the CPU"));
  }
  Staging staging(slot);
  Piece piece;
  for (const Part& part : parts_) {
    ScoreLaunch launch = StageRows(part, staging);
    StageQueries(part, staging, launch);
    std::byte* const out = slot.output.device.get() + part.output_offset;
    if (part.most_hits == 0) {
      launch.scores = reinterpret_cast<float*>(out);
    } else {
      constexpr std::byte kZero[kHitCountBytes] = {};
      const RowCopy clear = {out, staging.Copy<std::byte>(kZero), 0, sizeof kZero, 1};
      piece.launches.emplace_back(staging.Scatter({&clear, 1}));
      launch.hit_count = reinterpret_cast<uint32_t*>(out);
      launch.hits = reinterpret_cast<ScoreHit*>(out + kHitCountBytes);
      launch.most_hits = part.most_hits;
    }
    piece.launches.emplace_back(launch);
    piece.download_bytes += part.output_bytes;
  }
  piece.upload_bytes = staging.bytes();
  return piece;
}

void ScorePieces::Unpack(const Slot& slot) {
  for (const Part& part : parts_) {
    const std::byte* output = slot.output.host.get() + part.output_offset;
    if (part.most_hits > 0 && !TakeHits(part, output)) continue;
    for (int64_t query = 0; part.most_hits == 0 && query < part.scan->queries; ++query) {
      for (int64_t row = 0; row < part.rows(); ++row, output += kScoreBytes) {
        TakeScore(part, query, row, LoadUnaligned<float>(output));
      }
    }
    Advance(*part.scan, part.places);
  }
  const auto is_finished = [](const Scan& scan) {
    return scan.first_query == scan.job->task.query_count;
  };
  scans_.erase(std::remove_if(scans_.end() - std::ssize(parts_), scans_.end(), is_finished),
               scans_.end());
  parts_.clear();
}

// Takes few enough queries to leave half of the input for listed rows, and room in the output for
// the scores of 64 rows.
void ScorePieces::ChooseQueries(Scan& scan, int64_t input_bytes, int64_t output_bytes) {
  const ScoreJob& job = *scan.job;
  const int64_t fitting =
      std::min(input_bytes / 2 / QueryBytes(job.task.layout), output_bytes / (64 * kScoreBytes));
  scan.queries = std::clamp<int64_t>(fitting, 1, job.task.query_count - scan.first_query);
  scan.hits_per_row = static_cast<double>(scan.queries);
  if (job.k > 0) scan.best.assign(scan.queries, BestMatches(job.k));
}

ScorePieces::Part ScorePieces::PlanPart(Scan& scan, int64_t input_bytes, int64_t output_bytes) {
  const ScoreJob& job = *scan.job;
  const RowLayout& layout = job.task.layout;
  int64_t places = (scan.in_run() ? job.run.rows : scan.places()) - scan.next_place;
  const int64_t bytes_read_per_row = BytesReadPerRow(layout, scan.queries);
  places =
      std::min({places, DivideUp(kMostBytesRead, bytes_read_per_row), kMostScores / scan.queries});
  if (job.k > 0) places = std::min(places, std::max(kFirstRows, kGrowth * scan.next_place));
  if (!scan.in_run()) {
    places = std::min(places, job.task.most_places_listed);
    input_bytes -= kSpareInputBytes + scan.queries * QueryBytes(layout);
    places = std::min(places, input_bytes / kListedRowBytes);
  }

  const int64_t bytes_per_row = scan.queries * kScoreBytes;
  if (scan.hits_per_row * kHitBytes >= static_cast<double>(bytes_per_row)) {
    places = std::min(places, output_bytes / bytes_per_row);
    return {.scan = &scan, .places = places, .output_bytes = places * bytes_per_row};
  }
  // The spare ones are for a short part, which may well bring several times what is expected.
  constexpr int64_t kSpareHits = 32;
  const int64_t room = (output_bytes - kHitCountBytes) / kHitBytes - kSpareHits;
  places = std::min(places, static_cast<int64_t>(room / scan.hits_per_row));
  const int64_t hits = static_cast<int64_t>(places * scan.hits_per_row) + kSpareHits;
  return {.scan = &scan,
          .places = places,
          .most_hits = hits,
          .output_bytes = kHitCountBytes + hits * kHitBytes};
}

ScoreLaunch ScorePieces::StageRows(const Part& part, Staging& staging) {
  const Scan& scan = *part.scan;
  const ScoreJob& job = *scan.job;
  ScoreLaunch launch = {.layout = job.task.layout,
                        .row_bytes = job.task.layout.row_bytes(),
                        .default_row = job.task.default_row,
                        .metric = job.task.metric};
  if (scan.in_run()) {
    launch.first_row = job.run.first + scan.next_place * launch.row_bytes;
    launch.address_bits = reinterpret_cast<uintptr_t>(job.run.first) | launch.row_bytes;
    if (job.run.biases != nullptr) launch.biases = job.run.biases + scan.next_place;
  } else {
    const RowBatch& batch = part.listed;
    const Staging::Rows rows = staging.CopyRows(batch.rows);
    launch.listed = rows.device;
    launch.address_bits = rows.address_bits;
    if (!batch.biases.empty()) launch.biases = staging.Copy<float>(batch.biases);
  }
  launch.rows = static_cast<int32_t>(part.rows());
  return launch;
}

void ScorePieces::StageQueries(const Part& part, Staging& staging, ScoreLaunch& launch) {
  const Scan& scan = *part.scan;
  const int64_t width = launch.layout.width;
  staging.AlignForVectors();
  const auto queries = staging.Reserve<float>(scan.queries * width);
  std::copy_n(scan.job->task.queries + scan.first_query * width, queries.host.size(),
              queries.host.begin());
  for (int64_t q = 0; launch.metric == Metric::kCosine && q < scan.queries; ++q) {
    ScaleToUnitLength(queries.host.subspan(q * width, width));
  }
  const auto floors = staging.Reserve<float>(std::ssize(scan.best));
  std::ranges::transform(
      scan.best, floors.host.begin(),
      scan.in_run() ? &BestMatches::floor_for_higher_labels : &BestMatches::floor);
  launch.queries = queries.device;
  launch.query_count = static_cast<int32_t>(scan.queries);
  launch.floors = floors.device;
}

void ScorePieces::TakeScore(const Part& part, int64_t query, int64_t row, float score) {
  Scan& scan = *part.scan;
  const ScoreJob& job = *scan.job;
  const int64_t place = scan.next_place + row;
  const Match match = {score, scan.in_run() ? job.run.LabelOf(place) : part.listed.labels[row]};
  if (job.k > 0 && !scan.best[query].Wants(match)) return;
  if (scan.in_run() && std::ranges::binary_search(job.run.skipped, place)) return;
  if (job.k == 0) {
    job.out[(scan.first_query + query) * job.stride + match.label] = score;
  } else if (!job.is_excluded || !(*job.is_excluded)(scan.first_query + query, match.label)) {
    scan.best[query].Add(match);
  }
}

bool ScorePieces::TakeHits(const Part& part, const std::byte* output) {
  const auto count = LoadUnaligned<uint32_t>(output);
  if (count > part.most_hits) {
    // The part runs again. The estimate at least doubles, so in the worst case a retry downloads
    // every score.
    part.scan->hits_per_row = 2.0 * count / static_cast<double>(part.places);
    return false;
  }
  for (int64_t i = 0; i < count; ++i) {
    const auto hit = LoadUnaligned<ScoreHit>(output + kHitCountBytes + i * kHitBytes);
    TakeScore(part, hit.query, hit.row, hit.score);
  }
  return true;
}

void ScorePieces::Advance(Scan& scan, int64_t places) {
  const ScoreJob& job = *scan.job;
  scan.next_place += places;
  if (scan.next_place == scan.places()) {
    for (size_t q = 0; q < scan.best.size(); ++q) {
      job.matches[scan.first_query + q] = std::move(scan.best[q]).Take();
    }
    scan = {.job = &job, .first_query = scan.first_query + scan.queries};
  } else if (job.k > 0) {
    for (BestMatches& best : scan.best) best.Cut();
    // If rows come in no special order, k of every `next_place` beat the floor. For a small k
    // that varies widely.
    const double hits = 2.0 * static_cast<double>(job.k) + 16;
    scan.hits_per_row =
        hits * static_cast<double>(scan.queries) / static_cast<double>(scan.next_place);
  }
}

}  // namespace embag::cuda
