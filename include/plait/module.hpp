#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "plait/convolution.hpp"
#include "plait/packed.hpp"

#pragma GCC visibility push(default)
namespace plait {
namespace nn {

class Module;

/// Tensors with their names, in the order in which a layer visits them.
using NamedParameters = std::vector<std::pair<std::string, Tensor>>;

/// What a member is to its layer.
enum class Role : std::uint8_t {
  parameter,
  /// Saved and moved, but not trained.
  buffer,
  /// A buffer that small updates accumulate in, and which so keeps at least `float32`.
  statistic,
  /// Moved, but neither saved nor trained.
  transient,
  /// A number or the like, which steers the layer.
  setting,
  layer,
};

/// One member of a layer, as a `Visitor` passes it on.
struct Member {
  /// A weight that is one of the two at a time.
  struct Weight {
    Tensor* dense;
    std::optional<PackedWeight>* packed;
  };
  /// Where the member is. A setting of any other type comes as a number.
  using Place = std::variant<Tensor*, std::optional<Tensor>*, Weight, Module*, bool*, std::int64_t*,
                             double*, std::optional<std::int64_t>*, std::optional<double>*, Dims*,
                             Padding*, std::string*, double>;

  std::string_view name;
  Role role;
  Place place;
};

/// What a layer's `visit` calls with the name of each member, and the member.
class Visitor {
 public:
  explicit Visitor(std::function<void(const Member&)> see) : see_(std::move(see)) {}

  /// A tensor is a parameter, unless it is given another role.
  void operator()(std::string_view name, Tensor& x, Role role = Role::parameter) const {
    see_({name, role, &x});
  }
  void operator()(std::string_view name, std::optional<Tensor>& x,
                  Role role = Role::parameter) const {
    see_({name, role, &x});
  }
  /// A parameter that `Module::pack` moves from `dense` to `packed`.
  void operator()(std::string_view name, Tensor& dense, std::optional<PackedWeight>& packed) const {
    see_({name, Role::parameter, Member::Weight{&dense, &packed}});
  }
  void operator()(std::string_view name, Module& layer) const { see_({name, Role::layer, &layer}); }
  template <std::derived_from<Module> Layer>
  void operator()(std::string_view name, std::optional<Layer>& layer) const {
    if (layer) (*this)(name, *layer);
  }
  /// The items are called `name.0`, `name.1` and so on.
  template <class Item>
  void operator()(std::string_view name, std::vector<Item>& items) const {
    for (std::size_t i = 0; i < items.size(); ++i)
      (*this)(std::string(name) + '.' + std::to_string(i), items[i]);
  }
  /// A setting is in the signature of a compiled function that takes the layer as an argument.
  template <class Setting>
    requires(!std::derived_from<Setting, Module>)
  void operator()(std::string_view name, Setting& setting) const {
    if constexpr (std::constructible_from<Member::Place, Setting*>) {
      see_({name, Role::setting, &setting});
    } else {
      static_assert(std::is_arithmetic_v<Setting> || std::is_enum_v<Setting>,
                    "a layer's members are tensors, layers, vectors of those, and numbers");
      see_({name, Role::setting, static_cast<double>(setting)});
    }
  }

 private:
  std::function<void(const Member&)> see_;
};

/// With `strict`, a missing or an extra entry is an error.
struct LoadStateOptions {
  bool strict = true;
};

/// The names that a layer has and a state lacks, and those that only the state has.
struct StateMismatch {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// The base of layers. A layer is a struct that names its members in `visit`:
///
///     struct Block : nn::Module {
///       nn::Linear up{64, 256}, down{256, 64};
///       void visit(const nn::Visitor& v) override { v("up", up), v("down", down); }
///       Tensor operator()(const Tensor& x) const { return x + down(nn::relu(up(x))); }
///     };
///
/// A copy shares the tensors, and has a training flag of its own.
class Module {
 public:
  virtual ~Module() = default;

  /// Calls `v(name, member)` for each tensor, layer and setting, and does nothing else.
  virtual void visit(const Visitor& v) = 0;

  /// The floating parameters, frozen ones too, of this layer and those within it. One that several
  /// layers share comes once.
  std::vector<Tensor> parameters() const;
  /// The same with their names, such as `"blocks.0.up.weight"`.
  NamedParameters named_parameters() const;
  /// Rebinds the parameters, in that order. On a copy, it makes a layer a function of them for
  /// `grad`. Throws `ValueError` unless there is one for each.
  void set_parameters(const std::vector<Tensor>& parameters);

  /// The live parameters and buffers by name, detached. A packed weight gives a copy of its blocks.
  std::map<std::string, Tensor> state_dict() const;
  /// Copies a state in, to the dtypes and devices that the layer has. One name will do for a shared
  /// tensor. Throws `ValueError`, and changes nothing, if entries are misshapen or, with `strict`,
  /// missing or extra; it names them all.
  StateMismatch load_state_dict(const std::map<std::string, Tensor>& state,
                                LoadStateOptions options = {});

  /// Gives the layer new tensors on `device`, and returns it. Make optimizers afterwards.
  Module& to_device(Device device);
  /// Gives the layer new floating tensors of `dtype`, and returns it. Running statistics keep at
  /// least `float32`. Make optimizers afterwards. Throws `TypeError` unless `dtype` is floating.
  Module& astype(DType dtype);
  /// Replaces the weight of each `Linear` and `Embedding` by its `PackedWeight`, which is no
  /// parameter, and returns the layer. `dtype` may be a block dtype. Throws as `Tensor::astype`
  /// does, and then changes nothing.
  Module& pack(std::optional<DType> dtype = {});

  /// Whether dropout and batch statistics are on. Compiled functions follow it.
  bool training() const;
  /// Sets `training` of this layer and those within it, and returns the layer.
  Module& train(bool mode = true);
  /// `train(false)`.
  Module& eval() { return train(false); }

  /// As `visit`, with the training flag first.
  void visit_all(const Visitor& v);
  /// For transforms: appends every tensor, and words that tell this layer's structure and settings.
  void append_leaves(std::vector<Tensor>& tensors, std::vector<std::uint64_t>& words) const;
  /// Rebinds the tensors that `append_leaves` gives, in its order, to what `next` returns.
  void set_leaves(const std::function<Tensor()>& next);

 protected:
  Module() = default;
  Module(const Module& other) : training_(std::make_shared<bool>(other.training())) {}
  Module& operator=(const Module& other);

 private:
  void set_own_mode(bool mode);

  /// Compiled functions may outlive the layer, and share this.
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);
};

}  // namespace nn
}  // namespace plait
#pragma GCC visibility pop
