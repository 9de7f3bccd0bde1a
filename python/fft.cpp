#include "plait/fft.hpp"

#include "options.hpp"

namespace plait::python {

void bind_fft(nb::module_& parent) {
  using namespace fft;
  nb::module_ m = parent.def_submodule("fft");
  for (const auto& [name, transform] : {std::pair{"fft", &fft::fft},
                                        {"ifft", ifft},
                                        {"rfft", rfft},
                                        {"irfft", irfft},
                                        {"hfft", hfft},
                                        {"ihfft", ihfft}}) {
    def(m, name, spread<3>(transform), "x"_a, nb::kw_only(), "n"_a = nb::none(), "axis"_a = -1,
        "norm"_a = "backward");
  }
  for (const auto& [name, transform] : {std::pair{"fftn", &fftn},
                                        {"ifftn", ifftn},
                                        {"rfftn", rfftn},
                                        {"irfftn", irfftn},
                                        {"fft2", fft2},
                                        {"ifft2", ifft2},
                                        {"rfft2", rfft2},
                                        {"irfft2", irfft2}}) {
    def(m, name, spread<3>(transform), "x"_a, nb::kw_only(), "s"_a = nb::none(),
        "axes"_a = nb::none(), "norm"_a = "backward");
  }
  for (const auto& [name, make] : {std::pair{"fftfreq", &fftfreq}, {"rfftfreq", rfftfreq}}) {
    def(m, name, spread<3>(make), "n"_a, nb::kw_only(), "d"_a = 1.0, "dtype"_a = nb::none(),
        "device"_a = nb::none());
  }
  for (const auto& [name, shift] : {std::pair{"fftshift", &fftshift}, {"ifftshift", ifftshift}})
    def(m, name, spread<1>(shift), "x"_a, nb::kw_only(), "axes"_a = nb::none());

  const auto none = nb::none();
  const auto def_framed = [&](const char* name, auto function, const auto&... own) {
    def(m, name, function, "x"_a, "n_fft"_a, "hop_length"_a = none, "win_length"_a = none,
        "window"_a = none, "center"_a = true, own...);
  };
  const auto normalized = "normalized"_a = false;
  const auto onesided = "onesided"_a = none;
  def_framed("stft", spread<7>(stft), "pad_mode"_a = "reflect", normalized, onesided);
  def_framed("istft", spread<8>(istft), normalized, onesided, "length"_a = none,
             "return_complex"_a = false);
  def(m, "hann_window", spread<3>(hann_window), "window_length"_a, "periodic"_a = true,
      nb::kw_only(), "dtype"_a = none, "device"_a = none);
}

}  // namespace plait::python
