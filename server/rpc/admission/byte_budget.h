// Bounds the memory of all calls together.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/telemetry/metrics.h"

namespace embag {

class Reservation;

// The first half of the budget goes to whoever asks, without a lock. The second half is rationed,
// so that one greedy caller cannot lock the others out:
//   - A connection may hold at most as many rationed bytes as are still free.
//   - When a call finds no room, rationed replies that have been unread for `patience` are
//     cancelled.
// A call gets any amount if no other call is in flight. Thread-safe.
class ByteBudget {
 public:
  ByteBudget(int64_t limit, std::chrono::duration<double> patience, LoadMetrics& metrics)
      : limit_(limit), patience_(patience), metrics_(metrics) {}

 private:
  friend class Reservation;

  struct Unread {
    Reservation* reservation;
    std::chrono::steady_clock::time_point since;
  };

  struct alignas(64) Bytes {
    std::atomic<int64_t> value = 0;
  };

  // Returns the new total, give or take a sixteenth of the limit.
  int64_t Add(int64_t bytes);
  int64_t ExactTotal() const;
  void CancelStaleReplies();

  const int64_t limit_;
  const std::chrono::duration<double> patience_;
  LoadMetrics& metrics_;
  // The bytes in use are the sum of these. Each thread gathers small changes in a slot of its own,
  // so that small calls do not pass one cache line from core to core.
  Bytes settled_;
  std::array<Bytes, 256> unsettled_;

  std::mutex mutex_;  // Guards the rest, and each reservation's place in it.
  absl::flat_hash_map<std::string, int64_t> rationed_by_peer_;
  std::list<Unread> unread_;  // Replies in the second half, oldest first.
};

// One call's share of a budget. For one thread at a time.
class Reservation {
 public:
  class Holder {
   public:
    // The same text for all calls of one connection.
    virtual std::string Connection() const = 0;
    // Asks for the call to end soon. Called from any thread, under the budget's lock.
    virtual void Cancel() = 0;

   protected:
    ~Holder() = default;
  };

  // `call` must outlive it.
  Reservation(ByteBudget& budget, Holder& call) : budget_(budget), call_(call) {}
  Reservation(const Reservation&) = delete;
  ~Reservation();

  // UNAVAILABLE, and no change, if there is no room.
  absl::Status Grow(int64_t bytes);

  // From now on the call holds just a reply of this size, which waits for the caller to read it.
  void KeepForReply(int64_t bytes);

 private:
  friend class ByteBudget;

  // Returns as ByteBudget::Add.
  int64_t Add(int64_t bytes);
  // Keeps the bytes that have just been added if the second half has room, or gives them back.
  absl::Status Ration(int64_t bytes);
  // Needs the budget's lock.
  void SetRationed(int64_t bytes);

  ByteBudget& budget_;
  Holder& call_;
  int64_t bytes_ = 0;
  int64_t rationed_ = 0;  // The rationed part of `bytes_`.
  std::string peer_;      // Set once any are rationed.
  std::optional<std::list<ByteBudget::Unread>::iterator> unread_;
};

}  // namespace embag
