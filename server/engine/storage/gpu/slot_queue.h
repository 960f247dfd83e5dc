// Which call gets a slot next, and which others join its batch. Knows nothing of what runs there.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "embag/kernels/pool.h"

namespace embag {

// The bytes that a call copies to the GPU, reads there and copies back. Also a slot's room for
// those.
struct Traffic {
  int64_t upload_bytes = 0;
  int64_t read_bytes = 0;
  int64_t download_bytes = 0;

  Traffic operator+(const Traffic& other) const;
  bool FitsIn(const Traffic& room) const;
};

// A call's place in the queue. It lives on the caller's stack.
class Ticket {
 public:
  // Only a call that has `tasks` shares a slot with others.
  explicit Ticket(Traffic traffic, std::span<const PoolTask> tasks = {})
      : traffic_(traffic), tasks_(tasks) {}

  std::span<const PoolTask> tasks() const { return tasks_; }
  std::chrono::steady_clock::time_point arrival() const { return arrival_; }

 private:
  friend class SlotQueue;

  const Traffic traffic_;
  const std::span<const PoolTask> tasks_;
  const std::chrono::steady_clock::time_point arrival_ = std::chrono::steady_clock::now();
  // The queue's lock guards these.
  bool can_lead_ = true;
  std::optional<int> slot_;
  std::optional<absl::Status> outcome_;
  std::vector<Ticket*> batch_;  // The other calls that it runs.
  std::condition_variable changed_;
};

// Hands slots to callers in order of arrival. A call that is too large for a slot keeps its slot
// for many pieces, so such calls never get the last one. Thread-safe. A caller does:
//
//   if (!queue.Join(ticket)) { /* other work */ }
//   if (queue.Await(ticket)) { /* TakeBatch, run their tasks and its own, Leave */ }
//   return SlotQueue::Outcome(ticket);
class SlotQueue {
 public:
  // Two slots or more, each with this much room.
  SlotQueue(int slots, Traffic room);

  // Returns whether a slot was free. If not, another caller may run this ticket's tasks from now
  // on.
  bool Join(Ticket& ticket);

  // Sleeps until `ticket` has a slot, whose number it returns, or has been run by another.
  std::optional<int> Await(Ticket& ticket);

  // Takes out of the queue as many calls as fit in the slot of `leader` beside its own.
  std::span<Ticket* const> TakeBatch(Ticket& leader);

  // Gives the slot back, and wakes the calls of its batch with `outcome`.
  void Leave(Ticket& leader, const absl::Status& outcome);

  // After Leave, or after Await has returned no slot.
  static absl::Status Outcome(const Ticket& ticket) { return ticket.outcome_.value(); }

  int waiting() const;

 private:
  bool IsLarge(const Ticket& ticket) const { return !ticket.traffic_.FitsIn(room_); }
  void GrantFreeSlots();

  const Traffic room_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<int> free_slots_;
  int slots_left_for_large_;
  std::vector<Ticket*> waiting_;  // Oldest first. No longer than there are threads.
};

}  // namespace embag
