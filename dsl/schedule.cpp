#include <kintile/schedule.h>

#include <algorithm>
#include <set>

#include "dsl/directives.h"
#include "dsl/nodes.h"
#include "support/limits.h"

namespace kintile {
namespace {

constexpr int64_t kMaxRegisterElements = 1024;

/// The compiler names what it adds after a tensor or a dim, as in `state.carry` and `t.chunk`.
bool is_derived_from(const std::vector<std::string>& known, const std::string& name) {
  return std::ranges::any_of(known,
                             [&](const std::string& own) { return name.starts_with(own + '.'); });
}

/// What can be checked of one call without sizes or a machine.
class CallChecker {
 public:
  CallChecker(const ScheduleData& before, const Directive& directive)
      : algorithm_(before.algorithm), earlier_(before.directives), directive_(directive) {}

  void operator()(const GroupCall& call) const {
    check_size(call.rows, kMaxDimSize);
    check_size(call.cols, kMaxDimSize);
    check_once<GroupCall>("a stage has one group shape", [](const auto&) { return true; });
  }

  void operator()(const DistributeCall& call) const {
    check_dims(call.dims);
    check_once<DistributeCall>(
        "one call names all the dims of an axis, and Tiles covers both Rows and Cols",
        [&](const DistributeCall& other) { return axes_overlap(other.axis, call.axis); });
  }

  void operator()(const TileCall& call) const {
    check_dims({call.dim});
    check_size(call.size, kMaxDimSize);
  }

  void operator()(const RotateCall& call) const {
    check_dims({call.dim});
    check_axes(call.axes);
    if (std::ranges::count(call.axes, Groups) > 0) {
      reject(directive_, "groups share no blocks; rotate over Rows, Cols or Tiles");
    }
    check_once<RotateCall>("one call names all the axes of a dim",
                           [&](const RotateCall& other) { return other.dim == call.dim; });
  }

  void operator()(const FetchCall& call) const {
    if (!is_derived_tensor(call.tensor)) find_tensor(call.tensor);
    if (call.at) check_dims({*call.at});
    check_size(call.buffers, kMaxBuffers);
    check_once<FetchCall>("a tensor is fetched in one way",
                          [&](const FetchCall& other) { return other.tensor == call.tensor; });
  }

  void operator()(const PlaceCall& call) const {
    const std::vector<std::string> own = dim_names(find_tensor(call.tensor).dims());
    std::vector<Axis> axes;
    for (const auto& [dim, axis] : call.axes) {
      if (std::ranges::count(own, dim) == 0) {
        reject(directive_, "'{}' has no dim '{}'; its dims are {}", call.tensor, dim, join(own));
      }
      axes.push_back(axis);
    }
    if (axes.empty()) reject(directive_, "name at least one of its dims: {}", join(own));
    check_axes(axes);
    for (const Directive& other : earlier_) {
      if (other.as<PlaceCall>() && other.as<PlaceCall>()->tensor == call.tensor) {
        reject(directive_, "'{}' is already placed by {}", call.tensor, describe(other));
      }
    }
  }

  void operator()(const StageCall& call) const {
    if (!is_derived_tensor(call.func) && find_tensor(call.func).node().is_input) {
      reject(directive_, "'{}' is an input; the Funcs are {}", call.func,
             join_as(algorithm_.data().funcs, std::mem_fn(&Tensor::name)));
    }
    for (const Directive& other : earlier_) {
      if (other.as<StageCall>() && other.as<StageCall>()->func == call.func) {
        reject(directive_, "'{}' is already a stage, by {}", call.func, describe(other));
      }
    }
  }

  void operator()(const RegistersCall& call) const {
    std::vector<std::string> dims;
    for (const auto& [dim, size] : call.block) {
      dims.push_back(dim);
      check_size(size, kMaxRegisterElements);
    }
    check_dims(dims);
    check_once<RegistersCall>("a stage has one register block", [](const auto&) { return true; });
  }

 private:
  void check_size(OpenSize size, int64_t most) const {
    if (!size || (*size >= 1 && *size <= most)) return;
    reject(directive_, "a size must be from 1 to {}, or left open", most);
  }

  void check_dims(const std::vector<std::string>& dims) const {
    const std::vector<std::string> known = dim_names(algorithm_.dims());
    if (dims.empty()) reject(directive_, "name at least one of the dims {}", join(known));
    for (const std::string& dim : dims) {
      const std::string unprimed = dim.substr(0, dim.find_last_not_of('\'') + 1);
      if (std::ranges::count(known, unprimed) == 0 && !is_derived_from(known, dim)) {
        reject(directive_, "{} has no dim '{}'; its dims are {}", algorithm_.name(), dim,
               join(known));
      }
      if (std::ranges::count(dims, dim) > 1) reject(directive_, "dim '{}' is named twice", dim);
    }
  }

  void check_axes(const std::vector<Axis>& axes) const {
    for (size_t a = 0; a < axes.size(); ++a) {
      for (size_t b = 0; b < a; ++b) {
        if (!axes_overlap(axes[a], axes[b])) continue;
        reject(directive_, "{} and {} are the same tiles; use Rows with Cols, or Tiles alone",
               to_string(axes[b]), to_string(axes[a]));
      }
    }
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> all(algorithm_.inputs().begin(), algorithm_.inputs().end());
    all.insert(all.end(), algorithm_.data().funcs.begin(), algorithm_.data().funcs.end());
    return all;
  }

  bool is_derived_tensor(const std::string& name) const {
    std::vector<std::string> known;
    for (const Tensor& tensor : tensors()) known.push_back(tensor.name());
    return std::ranges::count(known, name) == 0 && is_derived_from(known, name);
  }

  Tensor find_tensor(const std::string& name) const {
    const std::vector<Tensor> all = tensors();
    const auto found = std::ranges::find(all, name, &Tensor::name);
    if (found != all.end()) return *found;
    reject(directive_, "{} has no tensor '{}'; its tensors are {}", algorithm_.name(), name,
           join_as(all, std::mem_fn(&Tensor::name)));
  }

  /// Refuses the call if an earlier one of this stage clashes with it.
  template <typename Kind, typename Clashes>
  void check_once(std::string_view rule, Clashes clashes) const {
    for (auto other = earlier_.rbegin(); other != earlier_.rend(); ++other) {
      if (other->as<StageCall>()) return;
      if (other->as<Kind>() && clashes(*other->as<Kind>())) {
        reject(directive_, "it clashes with {}: {}", describe(*other), rule);
      }
    }
  }

  const Algorithm& algorithm_;
  const Directives& earlier_;
  const Directive& directive_;
};

void append(ScheduleData& data, Directive directive) {
  if (data.directives.size() >= kMaxScheduleCalls) {
    reject(directive, "a schedule has at most {} calls", kMaxScheduleCalls);
  }
  std::visit(CallChecker(data, directive), directive.call);
  data.directives.push_back(std::move(directive));
}

Schedule extended(const Schedule& schedule, Call call, SourceLine where) {
  auto data = std::make_shared<ScheduleData>(schedule.data());
  append(*data, {std::move(call), std::move(where)});
  return Schedule(std::move(data));
}

}  // namespace

Schedule without_sources(const Schedule& schedule) {
  Directives calls = schedule.data().directives;
  for (Directive& call : calls) call = {call.call};
  return make_schedule(schedule.algorithm(), calls);
}

Schedule make_schedule(const Algorithm& algorithm, const Directives& directives) {
  auto data = std::make_shared<ScheduleData>(ScheduleData{algorithm, {}});
  for (const Directive& directive : directives) append(*data, directive);
  return Schedule(std::move(data));
}

Schedule::Schedule(const Algorithm& algorithm) : Schedule(make_schedule(algorithm, {})) {}

const Algorithm& Schedule::algorithm() const { return data_->algorithm; }

bool Schedule::operator==(const Schedule& other) const {
  const auto text = [](const Directive& directive) { return to_string(directive.call); };
  return std::ranges::equal(data_->directives, other.data_->directives, {}, text, text);
}

Schedule Schedule::group(OpenSize rows, OpenSize cols, SourceLine where) const {
  return extended(*this, GroupCall{rows, cols}, std::move(where));
}

Schedule Schedule::distribute(const Names& dims, Axis axis, bool cyclic, SourceLine where) const {
  DistributeCall call{{}, axis, cyclic};
  for (const Name& dim : dims.list) call.dims.push_back(dim.text);
  return extended(*this, call, std::move(where));
}

Schedule Schedule::tile(const Name& dim, OpenSize size, SourceLine where) const {
  return extended(*this, TileCall{dim.text, size}, std::move(where));
}

Schedule Schedule::rotate(const Name& dim, Axis axis, std::optional<Axis> second,
                          SourceLine where) const {
  RotateCall call{dim.text, {axis}};
  if (second) call.axes.push_back(*second);
  return extended(*this, call, std::move(where));
}

Schedule Schedule::fetch(const Name& tensor, const std::optional<Name>& at, OpenSize buffers,
                         SourceLine where) const {
  FetchCall call{tensor.text, {}, buffers};
  if (at) call.at = at->text;
  return extended(*this, call, std::move(where));
}

Schedule Schedule::place(const Name& tensor, const std::vector<std::pair<Name, Axis>>& axes,
                         SourceLine where) const {
  PlaceCall call{tensor.text, {}};
  for (const auto& [dim, axis] : axes) call.axes.emplace_back(dim.text, axis);
  return extended(*this, call, std::move(where));
}

Schedule Schedule::stage(const Name& func, SourceLine where) const {
  return extended(*this, StageCall{func.text}, std::move(where));
}

Schedule Schedule::registers(const std::vector<std::pair<Name, OpenSize>>& block,
                             SourceLine where) const {
  RegistersCall call;
  for (const auto& [dim, size] : block) call.block.emplace_back(dim.text, size);
  return extended(*this, call, std::move(where));
}

Schedule Schedule::registers(const Name& rows, OpenSize row_count, const Name& lanes,
                             OpenSize lane_count, SourceLine where) const {
  return registers({{rows, row_count}, {lanes, lane_count}}, std::move(where));
}

}  // namespace kintile
