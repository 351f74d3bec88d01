#include "targets/cpu/runner.h"

namespace kintile::cpu {
namespace {

[[noreturn, gnu::cold]] void refuse(const std::string& algorithm, const StoredTensor& tensor,
                                    int64_t index, size_t axis) {
  fail<IndexError>("{}: index {} is out of range for axis {} of '{}', which has size {}", algorithm,
                   index, axis, tensor.name, tensor.shape[axis]);
}

/// A value at each step along one line of a block: in a buffer, or else counted from `first`.
struct Line {
  bool in_buffer = false;
  int64_t first = 0;
  int64_t step = 0;

  template <typename T>
  T& element(int64_t at) const {
    return *reinterpret_cast<T*>(pointer_to(first + at * step));
  }
};

struct GatherLine {
  const std::string& algorithm;
  const StoredTensor& tensor;
  const void* source;
  int64_t length;
  Line target{};
  Line wanted{};
  std::vector<Line> indices{};

  template <typename Word>
  void copy() const {
    for (int64_t at = 0; at < length; ++at) {
      const bool is_wanted = !wanted.in_buffer || wanted.element<uint8_t>(at) != 0;
      target.element<Word>(at) = is_wanted ? static_cast<const Word*>(source)[offset(at)] : 0;
    }
  }

  int64_t offset(int64_t at) const {
    int64_t total = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Line& line = indices[axis];
      const int64_t index =
          line.in_buffer ? line.element<int64_t>(at) : line.first + at * line.step;
      if (index < 0 || index >= tensor.shape[axis]) refuse(algorithm, tensor, index, axis);
      total += index * tensor.strides[axis];
    }
    return total;
  }
};

}  // namespace

void BlockRunner::gather_boxes(int position, BoxView box) {
  const Gather& gather = *stage_.program.code[position].as<Gather>();
  const StoredTensor& tensor = plan_.pipeline.tensors[gather.tensor];
  const auto is_wanted = [&] {
    if (gather.wanted == kNone) return true;
    const std::vector<int> others =
        listed(stage_.program.buffers[gather.wanted].vars & ~gather.indirect);
    Box point = corner_;
    do {
      if (*pointer_to(resolve(kernels_.buffers[gather.wanted], point)) != 0) return true;
    } while (step_through(point, box, others));
    return false;
  };
  const std::vector<int> picking = listed(gather.indirect);
  corner_.assign(box.begin(), box.end());
  do {
    for (size_t axis = 0; axis < gather.index.size(); ++axis) {
      if (gather.index_buffers[axis] == kNone) continue;
      const int64_t index =
          integer_at(resolve(kernels_.buffers[gather.index_buffers[axis]], corner_));
      if ((index < 0 || index >= tensor.shape[axis]) && is_wanted())
        refuse(plan_.problem.algorithm.name(), tensor, index, axis);
    }
  } while (step_through(corner_, box, picking));
  if (const std::optional<CompiledCall>& copy = kernels_.calls[position].plain)
    run(*copy, box, true);
}

void BlockRunner::gather(const Gather& gather, BoxView box) const {
  const Buffer& block = stage_.program.buffers[gather.buffer];
  const int lane_axis = stage_.layout.buffers[gather.buffer].lane_axis;
  const int along = lane_axis == kNone ? kNone : block.axes[lane_axis].form.terms[0].var;
  std::vector<int> outer;
  for (const int var : Members{block.vars}) {
    if (var != along) outer.push_back(var);
  }

  Box corner(box.begin(), box.end());
  const auto line_in = [&](int buffer) {
    const FixedAddress& address = kernels_.buffers[buffer];
    return Line{true, resolve(address, corner), address.bytes_along(along)};
  };
  const auto counted = [&](const Affine& form) {
    Line line{false, form.constant.value(), form.factor_of(along).value()};
    for (const auto& [var, factor] : form.terms) line.first += factor.value() * corner[var].begin;
    return line;
  };
  GatherLine line{plan_.problem.algorithm.name(), plan_.pipeline.tensors[gather.tensor],
                  pointer_to(origins_[stage_.program.buffers.size() + gather.tensor]),
                  along == kNone ? 1 : box[along].size()};
  do {
    line.target = line_in(gather.buffer);
    if (gather.wanted != kNone) line.wanted = line_in(gather.wanted);
    line.indices.clear();
    for (size_t axis = 0; axis < gather.index.size(); ++axis) {
      const int buffer = gather.index_buffers[axis];
      line.indices.push_back(buffer == kNone ? counted(gather.index[axis]) : line_in(buffer));
    }
    switch (element_bytes(line.tensor.type)) {
      case 1: line.copy<uint8_t>(); break;
      case 2: line.copy<uint16_t>(); break;
      case 4: line.copy<uint32_t>(); break;
      default: line.copy<uint64_t>();
    }
  } while (step_through(corner, box, outer));
}

}  // namespace kintile::cpu
