#include "tests/support/simulator/warp.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace embag::simulator {

void SharedMemory::Reset() {
  std::ranges::fill(contents_, std::byte{0xff});
  PassBarrier();
}

std::byte* SharedMemory::Reach(int thread, Access access, uint64_t offset, uint64_t bytes) {
  if (offset + bytes > contents_.size()) return nullptr;
  const bool stores = access == Access::kStore;
  for (Use& use : std::span(uses_).subspan(offset, bytes)) {
    if (use.phase != phase_) use = {phase_, thread};
    if (use.thread != thread && (stores || use.stored)) {
      throw Fault(absl::StrCat("thread ", thread, stores ? " stores to" : " loads from",
                               " shared memory that another has ", use.stored ? "written" : "read",
                               " since the last barrier"));
    }
    if (use.thread != thread) use.thread = kSeveral;
    use.stored |= stores;
  }
  return &contents_[offset];
}

void Warp::Restart(int first_thread) {
  first_thread_ = first_thread;
  std::iota(registers_[kThreadIndex].begin(), registers_[kThreadIndex].end(), first_thread);
  registers_[kBlockIndex].fill(block_.index);
  paths_ = {{0, kAllLanes}};
}

// The path that is furthest behind goes first, so that paths which split soon meet again.
int Warp::RunToBarrier() {
  for (;;) {
    std::ranges::sort(paths_, std::greater(),
                      [](const Path& path) { return std::pair(path.waits, path.position); });
    if (paths_.empty()) return kReturned;
    const Path path = paths_.back();
    paths_.pop_back();
    if (!path.waits) {
      Follow(path, paths_.empty() || paths_.back().waits ? INT_MAX : paths_.back().position);
    } else if (path.lanes == kAllLanes) {
      paths_.push_back({path.position + 1, kAllLanes});
      const Instruction& instruction = block_.kernel.instructions[path.position];
      if (instruction.flow == Instruction::Flow::kBarrier) return path.position;
      instruction.run(instruction, *this, kAllLanes);
    } else {
      const Path other = paths_.empty() ? Path{kReturned, ~path.lanes} : paths_.back();
      throw Fault(absl::StrCat(Describe(std::countr_zero(path.lanes), path.position), ", but ",
                               Describe(std::countr_zero(other.lanes), other.position)));
    }
  }
}

void Warp::Follow(Path path, int limit) {
  using enum Instruction::Flow;
  for (; path.position < limit && path.lanes != 0; ++path.position) {
    const Instruction& instruction = block_.kernel.instructions[path.position];
    LaneMask lanes = path.lanes;
    if (instruction.guard >= 0) {
      const Register& guard = registers_[instruction.guard];
      LaneMask set = 0;
      for (int lane = 0; lane < kLanes; ++lane) set |= (guard[lane] & 1) << lane;
      lanes &= instruction.runs_if ? set : ~set;
    }
    if (lanes == 0) continue;
    if (instruction.flow == kNext) {
      try {
        instruction.run(instruction, *this, lanes);
      } catch (const Fault& fault) {
        throw Fault(absl::StrCat("in block ", block_.index, ", ", fault.what(), ", at `",
                                 std::string(instruction.text), "`"));
      }
      continue;
    }
    if (instruction.flow == kBranch && lanes == path.lanes) {
      path.position = instruction.target - 1;
      continue;
    }
    if (instruction.flow == kBranch) AddPath({instruction.target, lanes});
    if (instruction.flow == kBarrier || instruction.flow == kShuffle) {
      AddPath({path.position, lanes, /*waits=*/true});
    }
    return AddPath({path.position + 1, path.lanes & ~lanes});
  }
  AddPath(path);
}

void Warp::AddPath(Path path) {
  if (path.lanes == 0) return;
  for (Path& other : paths_) {
    if (other.position != path.position || other.waits != path.waits) continue;
    other.lanes |= path.lanes;
    return;
  }
  paths_.push_back(path);
}

std::string Warp::Describe(int lane, int position) const {
  const std::string thread =
      absl::StrCat("thread ", first_thread_ + lane, " of block ", block_.index);
  if (position == kReturned) return thread + " has returned";
  const bool is_barrier = block_.kernel.instructions[position].flow == Instruction::Flow::kBarrier;
  return absl::StrCat(thread, " waits at the ", is_barrier ? "barrier" : "shuffle",
                      " that is instruction ", position);
}

std::byte* Warp::ReachElsewhere(int lane, Access access, uint64_t address, uint64_t bytes) {
  const int thread = first_thread_ + lane;
  const auto refuse = [&](const char* reason) {
    return Fault(absl::StrCat("thread ", thread, access == Access::kLoad ? " loads " : " stores ",
                              bytes, " bytes that are ", reason));
  };
  if (address % bytes != 0) throw refuse("misaligned");
  if (address >> 48 == kParameterWindow >> 48) {
    const uint64_t offset = address - kParameterWindow;
    if (access == Access::kLoad && offset + bytes <= block_.parameters.size()) {
      return &block_.parameters[offset];
    }
    throw refuse("outside the parameters");
  }
  if (address >> 48 == kSharedWindow >> 48) {
    // Its addresses have 32 bits, and wrap.
    std::byte* const place = block_.shared.Reach(thread, access, address & UINT32_MAX, bytes);
    if (place == nullptr) throw refuse("outside shared memory");
    return place;
  }
  const Memory::Buffer* const buffer = block_.memory.Find(address, bytes);
  if (buffer == nullptr) throw refuse("outside every buffer");
  last_buffer_ = *buffer;
  return buffer->At(address);
}

}  // namespace embag::simulator
